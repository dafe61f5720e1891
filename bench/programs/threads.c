/* 64 threads start together, sort with a thread-local count, and meet at a lock and an atomic. */
#include "work.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { THREADS = 64, ITEMS = 256 };

static pthread_barrier_t start;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t medians;
static atomic_ulong all_swaps;
static _Thread_local unsigned long swaps;

__attribute__((noinline)) static void swap(uint32_t *a, uint32_t *b) {
  uint32_t was = *a;
  *a = *b, *b = was, swaps++;
}

static void sort(uint32_t *items, int count) {
  if (count < 2) return;
  int less = 0;
  for (int i = 1; i < count; i++)
    if (items[i] < items[0]) swap(&items[++less], &items[i]);
  swap(items, items + less);
  sort(items, less);
  sort(items + less + 1, count - less - 1);
}

static void *run(void *seed) {
  uint64_t state = (uintptr_t)seed;
  uint32_t items[ITEMS];
  pthread_barrier_wait(&start);
  for (int round = work(1, 3000); round > 0; round--) {
    for (int i = 0; i < ITEMS; i++) items[i] = next_random(&state);
    sort(items, ITEMS);
    pthread_mutex_lock(&lock);
    medians += items[ITEMS / 2];
    pthread_mutex_unlock(&lock);
  }
  all_swaps += swaps;
  return 0;
}

int main(void) {
  pthread_t threads[THREADS];
  pthread_barrier_init(&start, 0, THREADS);
  for (uintptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], 0, run, (void *)i);
  for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
  printf("%lu %lu\n", medians, all_swaps);
  return 0;
}
