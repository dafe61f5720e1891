// Checks that division by zero, and the one quotient that overflows, raise SIGFPE.
#include <limits.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
static sigjmp_buf back;
static void caught(int signal) { siglongjmp(back, signal); }
__attribute__((noinline)) long divide_int(long a, long b) { return (int)a / (int)b; }
__attribute__((noinline)) long divide_long(long a, long b) { return a / b; }
__attribute__((noinline)) long divide_unsigned(long a, long b) { return (unsigned long)a / (unsigned long)b; }
__attribute__((noinline)) long remainder_long(long a, long b) { return a % b; }
__attribute__((noinline)) long remainder_int(long a, long b) { return (int)a % (int)b; }
static void attempt(long (*volatile operation)(long, long), volatile long a, volatile long b) {
  int signal = sigsetjmp(back, 1);
  if (signal) printf("signal %d\n", signal);
  else printf("%ld\n", operation(a, b));
}
int main(void) {
  signal(SIGFPE, caught);
  signal(SIGILL, caught);
  attempt(divide_int, -7, 2);
  attempt(divide_int, 7, 0);
  attempt(divide_int, INT_MIN, -1);
  attempt(divide_long, 7, 0);
  attempt(divide_long, LONG_MIN, -1);
  attempt(divide_unsigned, 7, 0);
  attempt(remainder_long, 7, 0);
  attempt(remainder_long, LONG_MIN, -1);
  attempt(remainder_long, LONG_MIN + 1, -1);
  attempt(remainder_long, LONG_MIN, -3);
  attempt(remainder_int, INT_MIN, -1);
  attempt(remainder_int, INT_MIN, 7);
  attempt(remainder_int, 0, -1);
}
