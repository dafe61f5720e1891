// Checks atomic accesses to structs that are less aligned than they are large, and to read-only memory.
#include <pthread.h>
#include <stdio.h>
struct longs { long a, b; };
struct ints { int a, b; };
static struct { _Alignas(64) long padding; struct longs longs; int odd; struct ints ints; } shared;
static struct longs *volatile longs = &shared.longs;
static struct ints *volatile ints = &shared.ints;
static void *count(void *unused) {
  for (int round = 0; round < 20000; round++) {
    struct longs seen, next;
    __atomic_load(longs, &seen, __ATOMIC_RELAXED);
    do next = (struct longs){seen.a + 1, seen.b - 1};
    while (!__atomic_compare_exchange(longs, &seen, &next, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
  }
  return 0;
}
__attribute__((target("avx,cx16"))) static long read_with_avx(void) {
  static const __int128 fixed = (__int128)80 << 64 | 9;
  const __int128 *volatile address = &fixed;
  __int128 value = __atomic_load_n(address, __ATOMIC_ACQUIRE);
  return (value >> 64) + value;
}
int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, count, 0);
  count(0);
  pthread_join(thread, 0);
  printf("%ld %ld\n", longs->a, longs->b);

  struct ints pair = {3, 4}, copy;
  __atomic_store(ints, &pair, __ATOMIC_RELEASE);
  __atomic_load(ints, &copy, __ATOMIC_ACQUIRE);
  printf("%d %d\n", copy.a, copy.b);
  printf("%ld\n", __builtin_cpu_supports("avx") ? read_with_avx() : 89);
}
