// The backtrace passes through the C library.
// report: signal 4 (SIGILL)
// frame: compare at program.c:10
// frame: ...
// frame: main at program.c:15
#include <stdlib.h>

static int compare(const void *a, const void *b) {
  if (*(int *)a + *(int *)b == 3)
    __builtin_trap();
  return 0;
}

int main(void) {
  qsort((int[]){2, 1}, 2, sizeof(int), compare);
}
