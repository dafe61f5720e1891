// Checks code that the optimising tier reshapes: prefetches of bad addresses, a goto through a table, joined
// conditions, extended loads, and values that live across both a call and a tight loop.
#include <stdio.h>
#include <string.h>
#define NI __attribute__((noinline))
signed char bytes[256]; unsigned words[64]; float reals[64]; char *volatile nowhere = (char *)8;
NI long interpret(const unsigned char *pc, long fuel) {
  static void *const table[] = {&&add, &&mix, &&add, &&again};
  const unsigned char *start = pc; long acc = 1;
next: goto *table[*pc++];
add: acc += fuel; goto next;
mix: acc ^= acc >> 7; goto next;
again: pc = start; if (--fuel) goto next;
  return acc;
}
NI long opaque(long x) { return x * 3 + 1; }
int main(void) {
  long sum = 0; double real = 0;
  for (int i = 0; i < 256; i++) bytes[i] = i * 37, words[i % 64] = i * 2654435761u;
  for (int round = 0; round < 3000; round++) {
    for (int i = 0; i < 256; i++) {
      __builtin_prefetch(nowhere + i); __builtin_prefetch(bytes + i);
      if ((bytes[i] < round % 100 & i > 9) | (i == round & sum > 5)) sum += bytes[i] * (unsigned char)bytes[i];
    }
    for (int i = 0; i < 64; i++) reals[i] = words[i] + round;
    real += reals[round % 64]; sum = opaque(sum) % 1000003;
  }
  printf("%ld %a %ld\n", sum, real, interpret((unsigned char[]){0, 1, 2, 3}, 100000));
  // The leading bit is missing, so x87 takes this for a NaN.
  volatile long double odd; memcpy((void *)&odd, (unsigned long[]){0x3fffffffffffffff, 0x7fff}, 16);
  printf("%d %d\n", __builtin_isnan(odd), __builtin_issignaling(odd));
  return 0;
}
