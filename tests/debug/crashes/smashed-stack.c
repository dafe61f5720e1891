// The unwinder faults, and the process must still die by the first signal.
// report: signal 6 (SIGABRT)
// frame: ...
// frame: smash at program.c:11
// frame: ...
#include <stdlib.h>

__attribute__((noinline)) void smash(void) {
  void *volatile *frame = __builtin_frame_address(0);
  frame[0] = frame[1] = (void *)0x4141414141;
  abort();
}

int main(void) {
  smash();
}
