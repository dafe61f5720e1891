// Checks that the fatal signals have their default actions, that no thread has a signal stack, and that a handler runs where it asks to.
#define _GNU_SOURCE
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
static sigjmp_buf back;
static char *handler_stack;
static void handler(int signal) { handler_stack = __builtin_frame_address(0); siglongjmp(back, 1); }
static void aborts(int signal) { abort(); }
static void *show_stack(void *exits) {
  stack_t stack;
  sigaltstack(NULL, &stack);
  printf("signal stack %p %d %zu\n", stack.ss_sp, stack.ss_flags, stack.ss_size);
  if (exits) pthread_exit(exits);
  return NULL;
}
int main(void) {
  int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
  for (int i = 0; i < 6; i++) {
    struct sigaction old;
    sigaction(fatal[i], NULL, &old);
    printf("%d: %d %d", fatal[i], old.sa_handler == SIG_DFL, old.sa_flags);
    printf(" %d", signal(fatal[i], SIG_IGN) == SIG_DFL);
    printf(" %d", sysv_signal(fatal[i], SIG_DFL) == SIG_IGN);
    printf(" %d\n", signal(fatal[i], SIG_DFL) == SIG_DFL);
  }
  show_stack(NULL);
  for (long i = 0; i < 3; i++) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, show_stack, (void *)i);
    pthread_join(thread, &result);
    printf("result %ld\n", (long)result);
  }
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
  if (!sigsetjmp(back, 1)) *(volatile int *)8 = 0;
  printf("on the thread's stack %d\n", labs((char *)__builtin_frame_address(0) - handler_stack) < 1 << 16);
  fflush(stdout);
  // There is room for one signal's frame, and not for two.
  size_t size = sysconf(_SC_MINSIGSTKSZ) + 2048;
  sigaltstack(&(stack_t){.ss_sp = malloc(size), .ss_size = size}, NULL);
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = aborts, .sa_flags = SA_ONSTACK}, NULL);
  *(volatile int *)8 = 0;
}
