// Checks roots and argument blocks in hot loops, small callees, tail calls and threads.
// stdout: loop 600330000 frames 0
// stdout: tail 100007 frames 0
// stdout: alive 3 1 0
// stdout: threads 600330000 600330000
#include "../fixtures/collector.h"
#include <pthread.h>

__attribute__((noinline)) static long add(Pair **args, int count) {
  long sum = 0;
  for (int i = 0; i < count; i++) collect(), sum += args[i]->value;
  return sum;
}

// Small enough to be inlined with its frame, when clang has not done so already.
static long twice(Pair *pair) {
  Pair **root = gc_root();
  *root = pair;
  long first = cons(0, *root)->next->value;
  return first + (*root)->value;
}

// Each trip adds 3 * i + 18.
__attribute__((noinline)) static void *loop(void *unused) {
  Pair **kept = gc_root();
  *kept = cons(7, NULL);
  long sum = 0;
  for (long i = 0; i < 20000; i++) {
    Pair **outer = gc_args(2), **inner = gc_args(3);
    outer[0] = cons(i, NULL);
    inner[0] = cons(1, *kept);
    inner[1] = cons(3, NULL);
    inner[2] = inner[0]->next;
    outer[1] = cons(add(inner, 3), NULL);
    sum += add(outer, 2);
    sum += twice(cons(i, NULL));
    sum += (*kept)->value;
  }
  return (void *)sum;
}

__attribute__((noinline)) static long count_down(Pair *pair, long left) {
  Pair **root = gc_root();
  *root = pair;
  collect();
  if (frames() != 1) abort();
  if (left == 0) return (*root)->value;
  (*root)->value++;
  __attribute__((musttail)) return count_down(*root, left - 1);
}

__attribute__((noinline)) static int alive(void) {
  collect();
  return state.used;
}

__attribute__((noinline)) static void kills(void) {
  Pair **first = gc_root(), **second = gc_root();
  *first = cons(1, cons(2, NULL));
  *second = cons(3, NULL);
  int all = alive();
  gc_kill(first);
  int some = alive();
  gc_kill(second);
  printf("alive %d %d %d\n", all, some, alive());
}

__attribute__((noinline)) static Pair *seed(void) { return cons(7, NULL); }

int main(void) {
  long sum = (long)loop(NULL);
  printf("loop %ld frames %d\n", sum, frames());
  sum = count_down(seed(), 100000);
  printf("tail %ld frames %d\n", sum, frames());
  kills();
  pthread_t threads[2];
  void *sums[2];
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, loop, NULL);
  for (int i = 0; i < 2; i++) pthread_join(threads[i], &sums[i]);
  printf("threads %ld %ld\n", (long)sums[0], (long)sums[1]);
}
