// Checks that strict rounding and conversion raise no needless flag, and that `fma` of halves rounds once.
#include <fenv.h>
#include <stdio.h>
#include <string.h>
static volatile double number, result;
static volatile unsigned long whole;
static void flags(double x) {
#pragma STDC FENV_ACCESS ON
  number = x;
  feclearexcept(FE_ALL_EXCEPT);
  result = __builtin_ceil(number);
  result = __builtin_trunc(number);
  result = __builtin_floor(number);
  whole = result;
  int raised = fetestexcept(FE_ALL_EXCEPT);
  printf("%lu %d\n", whole, raised);
}
static _Float16 random_half(void) {
  static unsigned state = 1;
  state = state * 1664525 + 1013904223;
  unsigned short bits = state >> 16 & 0xbfff;
  _Float16 half;
  memcpy(&half, &bits, sizeof half);
  return half;
}
int main(void) {
  flags(3.5);
  flags(0x1p63);
  flags(0x1.8p63);
  unsigned hash = 0;
  for (int round = 0; round < 300000; round++) {
    _Float16 x = random_half(), y = random_half(), z = random_half(), sum = __builtin_fmaf16(x, y, z);
    unsigned short bits;
    memcpy(&bits, &sum, sizeof bits);
    hash = hash * 31 + bits;
  }
  printf("%x\n", hash);
}
