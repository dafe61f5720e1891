// Checks thread-locals too large for static storage, reached in an object by calls through the GOT.
// flags: -fPIC -fno-plt
#include "../fixtures/two-threads.h"
_Thread_local int counter = 5;
static _Thread_local long sum = 7;
_Thread_local _Alignas(128) char large[100000] = {1, 2, 3};
static _Thread_local char large_zero[50000];
__attribute__((noinline)) double mix(double x, double y, int i) {
  sum += counter += i;
  large_zero[i * 1000] += large[i] += 3;
  return x * y + sum + large_zero[i * 1000];
}
static void *work(void *unused) {
  char *volatile start = large;
  for (volatile int i = 1; i < 4; i++) printf("%.1f ", mix(i, 2.5, i));
  printf("aligned=%d\n", (unsigned long)start % 128 == 0);
  return unused;
}
