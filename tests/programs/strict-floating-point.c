// Checks rounding modes in a hot loop, and the flags that operations raise.
// flags: -frounding-math -ffp-exception-behavior=strict
#include <fenv.h>
#include <math.h>
#include <stdio.h>
#define FLAGS(operation) (feclearexcept(FE_ALL_EXCEPT), sink = (operation), printf("%d\n", fetestexcept(FE_ALL_EXCEPT)))
volatile double one = 1, three = 3, zero = 0, not_a_number = NAN, sink;
volatile long double wide = 3;
volatile unsigned long large = -1025;
int main(void) {
  int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO, FE_TONEAREST};
  for (int trip = 0; trip < 40000; trip++) {
    double x = one, y = three;
    fesetround(FE_TONEAREST);
    double nearest = x / y;
    fesetround(modes[trip % 4]);
    double directed = x / y;
    if (trip < 4 || trip >= 39996)
      printf("%a %a %La %a %a %d\n", nearest, directed, 1 / wide, rint(y / 2), (double)large, __builtin_flt_rounds());
  }
  FLAGS(one / zero);
  FLAGS(one < three);
  FLAGS(not_a_number == one);
  FLAGS(not_a_number < one);
  FLAGS(not_a_number >= wide);
  return 0;
}
