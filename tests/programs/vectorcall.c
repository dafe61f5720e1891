// Checks the vectorcall convention, in which an argument's position picks its register.
#include <stdio.h>
#define VECTORCALL __attribute__((vectorcall, noinline))
typedef float Four __attribute__((vector_size(16)));
typedef struct { double x; long y; } Pair;
VECTORCALL double mixed(double a, int b, float c, long d, double e, Four f, long g, double h, int i) {
  return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f[3] + 7 * g + 8 * h + 9 * i;
}
VECTORCALL Pair late(long a, long b, long c, long d, long e, double f, double g) {
  return (Pair){f - g, a + 2 * b + 3 * c + 4 * d + 5 * e};
}
// Returns the second argument, wherever the convention puts it.
__attribute__((vectorcall, naked)) long second(double a, long b) { __asm__("mov %rdx, %rax; ret"); }
int main(int argc, char **argv) {
  Pair pair = late(argc, 2, 3, 4, 5, 6.5, 0.25);
  printf("%f\n", mixed(argc, 2, 3, 4, 5, (Four){0, 0, 0, 6}, 7, 8, 9));
  printf("%f %ld %ld\n", pair.x, pair.y, second(1, 42));
  return 0;
}
