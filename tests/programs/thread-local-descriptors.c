// Checks that a TLS descriptor keeps live registers while a new thread's large thread-locals are allocated.
// flags: -fPIC -mtls-dialect=gnu2
#include "../fixtures/two-threads.h"
_Thread_local long large[20000] = {10, 20};
__attribute__((noinline)) double mix(double x, double y, long a, long b, long c, long d, long e, long f) {
  return x * ++large[a] + y * (large[1] * b + (large[a] ^ c) + (large[a] | d) + (large[1] ^ e) + (large[1] | f));
}
static void *work(void *unused) {
  volatile int n = 0;
  printf("%.2f\n", mix(n + 1.5, n + 0.25, n, n + 2, n + 3, n + 4, n + 5, n + 6));
  return unused;
}
