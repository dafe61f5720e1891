// Checks _BitInt arithmetic and conversions at widths on both sides of each change of representation.
#include <stdio.h>
#define WIDTH(N)                                                                    \
  typedef _BitInt(N) Signed##N;                                                     \
  typedef unsigned _BitInt(N) Unsigned##N;                                          \
  __attribute__((noinline)) Unsigned##N apply##N(int op, Signed##N a, Signed##N b) { \
    Unsigned##N x = a, y = b;                                                       \
    switch (op) {                                                                   \
    case 0: return x * y + x;                                                       \
    case 1: return a / b ^ a % b;                                                   \
    case 2: return x / y;                                                           \
    case 3: return x << (y % N) ^ a >> (y % N);                                     \
    case 4: return (Signed##N)((double)a / 3);                                      \
    case 5: return __builtin_clzg(x, 0) + __builtin_popcountg(y) + (a < b);         \
    default: return __builtin_mul_overflow(x, y, &y) ? y : ~y;                      \
    }                                                                               \
  }                                                                                 \
  void check##N(void) {                                                             \
    Unsigned##N a = 5, b = 3;                                                       \
    for (int op = 0; op < 7; op++) {                                                \
      unsigned long hash = 0;                                                       \
      for (int i = 0; i < 100; i++) {                                               \
        a = a * (Unsigned##N)6364136223846793005ul + (Unsigned##N)i;                \
        b = ((b * a + a) >> i % (N - 2) | 2) & ~(Unsigned##N)4;                     \
        Unsigned##N result = apply##N(op, a, b);                                    \
        hash = hash * 31 + (unsigned long)result + (unsigned long)(result >> N / 2); \
      }                                                                             \
      printf("%lx%c", hash, op == 6 ? '\n' : ' ');                                  \
    }                                                                               \
  }
WIDTH(33) WIDTH(65) WIDTH(129) WIDTH(256)
int main(void) {
  check33(), check65(), check129(), check256();
  return 0;
}
