// Checks recursion that nearly fills the stack with the smallest native frames, and that the limit looks unchanged.
#include <stdio.h>
#include <sys/resource.h>
__attribute__((noinline)) long depth(long n) {
  if (!n) return 0;
  long below = depth(n - 1);
  __asm__ volatile("" : "+r"(below));
  return below + 1;
}
int main(void) {
  struct rlimit limit;
  getrlimit(RLIMIT_STACK, &limit);
  printf("%ld of %ld\n", depth(450000), (long)limit.rlim_cur);
  return 0;
}
