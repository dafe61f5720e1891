// Checks that code in .init runs before the constructors and code in .fini after the destructors, on an aligned stack.
#include <stdint.h>
#include <stdio.h>
#define MISALIGNMENT ((int)((uintptr_t)__builtin_frame_address(0) % 16))
void first(void) { printf("init %d\n", MISALIGNMENT); }
void last(void) { printf("fini %d\n", MISALIGNMENT); }
__asm__(".section .init, \"ax\"; call first@PLT; .section .fini, \"ax\"; call last@PLT; .text");
__attribute__((constructor(101))) static void construct(void) { puts("constructor"); }
__attribute__((destructor(101))) static void destruct(void) { puts("destructor"); }
int main(void) { puts("main"); }
