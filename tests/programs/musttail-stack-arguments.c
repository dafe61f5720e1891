// Checks endless tail calls with arguments on the stack, and with results in memory and on the x87 stack.
#include <stdio.h>
#define APART __attribute__((noinline))
#define TAIL __attribute__((musttail))
typedef struct { long a, b, c, d; } Big;
long odd(long, long, long, long, long, long, long, long);
APART long even(long n, long a, long b, long c, long d, long e, long f, long g) {
  if (!n) return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g;
  TAIL return odd(n - 1, g, a, b, c, d, e, f + 1);
}
APART long odd(long n, long a, long b, long c, long d, long e, long f, long g) { TAIL return even(n - 1, b, a, c, d, e, g, f); }
Big big_step(long, long);
APART Big big(long n, long sum) {
  if (!n) return (Big){sum, 1, 2, 3};
  TAIL return big_step(n - 1, sum + n);
}
APART Big big_step(long n, long sum) { TAIL return big(n, sum + 1); }
long double wide_step(long, long double);
APART long double wide(long n, long double sum) {
  if (!n) return sum;
  TAIL return wide_step(n - 1, sum + n);
}
APART long double wide_step(long n, long double sum) { TAIL return wide(n, sum + 1); }
int main(void) {
  printf("%ld %ld %Lf\n", even(2000000, 1, 2, 3, 4, 5, 6, 7), big(1000000, 0).a, wide(1000000, 0));
  return 0;
}
