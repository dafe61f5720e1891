// What C brings to a module, without headers so that every clang compiles it quickly.
typedef int four __attribute__((vector_size(16)));
typedef float wide __attribute__((vector_size(32)));
struct big { long a[5]; struct big *next; void (*visit)(struct big); };
struct __attribute__((packed)) tight { char c; int i : 19; short s; };

__asm__(".globl from_asm\nfrom_asm: ret");
int printf(const char *, ...);
int setjmp(void *) __attribute__((returns_twice));
void stop(void) __attribute__((noreturn, cold));
extern int missing __attribute__((weak));

const char words[] = "plain_text.6", raw[3] = {1, -2, 0};
short shorts[] = {1, -2, 3};
unsigned long longs[] = {1ul << 63, -1ul, 0};
double doubles[] = {-0.0, 1e300, __builtin_inf()};
long double extended[] = {1.1L, -2e4000L};
__float128 quad = 1.1Q;
__int128 huge[] = {-2, (__int128)1 << 100, (__int128)1 << 63};
struct tight tight = {1, -5, 7};
struct big ring = {{1}, &ring};
long *inside = &ring.a[3], as_number = (long)&ring + 8;
int zeros[1000], *weak_address = &missing;
_Thread_local int counter = 4;
__attribute__((section("extra"), aligned(4096), used, visibility("hidden"))) int placed = 1;
__attribute__((common)) int shared;
extern int other_name __attribute__((alias("placed")));

static int chosen(void) { return 1; }
static void *choose(void) { return chosen; }
int dispatched(void) __attribute__((ifunc("choose")));
__attribute__((constructor(200))) static void first(void) { printf("%d", counter++); }
__attribute__((naked)) void bare(void) { __asm__("ret"); }
__attribute__((ms_abi, noinline)) signed char narrow(unsigned short a) { return a / 3; }
__attribute__((target("avx"))) wide scale(wide a, float b) { return -a * b; }

struct big by_value(struct big in) { in.visit(in); return in; }
int tail(int n) { __attribute__((musttail)) return tail(n - counter); }

four lanes(four a, four b, int i) {
  a[i] = b[i + 1];
  return __builtin_shufflevector(a, b, 0, 5, -1, 3) + (a < b) + (four){7, 7, 7, 7};
}

double sum(int count, ...) {
  __builtin_va_list list;
  __builtin_va_start(list, count);
  _Alignas(64) double values[count], total = 0;
  for (int i = 0; i < count; i++) total += values[i] = __builtin_va_arg(list, double);
  __builtin_va_end(list);
  return total > 1 ? total : values[0];
}

long atomics(_Atomic long *p, long old, volatile int *port) {
  __c11_atomic_fetch_xor(p, *port, __ATOMIC_RELAXED);
  __c11_atomic_compare_exchange_weak(p, &old, 3, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  __c11_atomic_thread_fence(__ATOMIC_SEQ_CST);
  __c11_atomic_signal_fence(__ATOMIC_ACQUIRE);
  __c11_atomic_store(p, old, __ATOMIC_RELEASE);
  return *p;
}

int interpret(const unsigned char *code) {
  static void *const steps[] = {&&add, &&pick, &&done};
  int total = 0;
add:
  total += *code++;
  goto *steps[*code++];
pick:
  switch (*code++) {
  case 1: stop();
  case 7: total = setjmp(zeros); break;
  case 200: printf("%s %Lf", words + 2, extended[1]);
  }
  goto *steps[*code++];
done:
  return total;
}

register unsigned long stack_pointer __asm__("rsp");

int assembly(int *p) {
  int out;
  p = __builtin_assume_aligned(p, 32);
  __asm__ volatile("movl %1, %0" : "=r"(out) : "m"(*p) : "memory");
  __asm__ goto("jmp %l0" :::: away);
  return out;
away:
  return stack_pointer;
}

double exactly(double a, double b) {
#pragma STDC FENV_ACCESS ON
  return a < b ? a * b : a;
}

static inline __attribute__((always_inline)) void copy(int *restrict to, int *restrict from) { *to = *from; }
void copies(int *a, int *b) { copy(a, b), copy(b + 1, a + 1); }
