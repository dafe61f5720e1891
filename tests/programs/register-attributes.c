// Checks the attributes and builtins that promise something about registers and the stack to code in assembly.
#include <stdint.h>
#include <stdio.h>
static volatile long sink;

__attribute__((no_caller_saved_registers, target("general-regs-only"))) void keeps(void) {
  __asm__ volatile("xor %%ecx, %%ecx; xor %%r10d, %%r10d" ::: "rcx", "r10");
}
__attribute__((naked)) long sum_across(void *function) {
  __asm__("push %rax; mov $7, %ecx; mov $30, %r10d; call *%rdi; pop %rax; lea (%rcx, %r10), %rax; ret");
}

__attribute__((force_align_arg_pointer)) void realigns(void) {
  _Alignas(16) char local[16];
  char *volatile address = local;
  printf("%d %.1f\n", (int)((uintptr_t)address % 16), 1.5);
}
__attribute__((naked)) void call_misaligned(void (*function)(void)) { __asm__("call *%rdi; ret"); }

// As a conservative collector does, this looks on the stack for what a caller keeps in a register.
__attribute__((noinline)) int scan(long *top, long complement) {
  int found = 0;
  for (volatile long *word = __builtin_frame_address(0); word < top; word++) found |= *word + complement == -1;
  return found;
}
int collects(long *top, long complement) {
  __builtin_unwind_init();
  sink = scan(top, complement);
  return sink;
}
__attribute__((naked)) int call_holding(int (*function)(long *, long), long complement) {
  __asm__("push %r15; mov %rsi, %r15; not %r15; mov %rdi, %rax; mov %rsp, %rdi; call *%rax; pop %r15; ret");
}

int main(void) {
  for (long round = 0; round < 3; round++) {
    printf("%ld\n", sum_across(keeps));
    call_misaligned(realigns);
    printf("%d\n", call_holding(collects, 0x1234567800 + round));
  }
}
