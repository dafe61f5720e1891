// report: signal 11 (SIGSEGV) at address 0x8
// frame: work at program.c:10
#include <pthread.h>

static pthread_barrier_t barrier;

void *work(void *target) {
  pthread_barrier_wait(&barrier);
  for (;;)
    ++*(volatile int *)target;
}

int main(void) {
  pthread_t thread;
  pthread_barrier_init(&barrier, 0, 8);
  for (int count = 0; count < 8; count++)
    pthread_create(&thread, 0, work, (void *)8);
  pthread_join(thread, 0);
}
