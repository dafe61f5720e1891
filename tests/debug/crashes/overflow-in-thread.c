// report: signal 11 (SIGSEGV), a stack overflow
// frame: ...
// frame: descend at program.c:10
// frame: ...
#include <pthread.h>

__attribute__((noinline)) void *descend(void *above) {
  volatile char here[200];
  here[0] = *(volatile char *)above;
  return (char *)descend((void *)here) + here[1];
}

int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, descend, "");
  pthread_join(thread, 0);
}
