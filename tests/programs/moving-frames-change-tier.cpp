// Checks that a loop can change tier in a function with a VLA, alloca or setjmp, whichever tier made them.
#include <alloca.h>
#include <csetjmp>
#include <cstdio>
#include <cstring>
#define NI __attribute__((noinline))
static jmp_buf outer, inner;
volatile int size = 300, trips = 3000;

NI long fill(char *bytes, int count, int value) {
  memset(bytes, value, count);
  asm volatile("" ::"r"(bytes) : "memory", "rbx", "r12", "r13", "r14", "r15");
  return bytes[0] + bytes[count - 1];
}
NI void jump_if(bool wanted, jmp_buf to) { if (wanted) longjmp(to, 1); }
NI void throw_if(bool wanted) { if (wanted) throw 5; }
static int on_own_stack(int value) { char bytes[40]; return fill(bytes, sizeof bytes, value & 31); }

// The scope that the first loops run in is left by the code that took over.
NI long leaves_older_scope() {
  long sum = 0;
  char *kept = (char *)alloca(size);
  fill(kept, size, 3);
  {
    char early[size * 40];
    for (int i = 0; i < 3; i++) sum += fill(early, size * 40, i);
    for (int i = 0; i < trips; i++) sum += early[i] + on_own_stack(i);
  }
  for (int i = 0; i < trips; i++) {
    char late[size * 50 + i];
    sum += fill(late, size * 50 + i, i & 15) + kept[i % size];
  }
  return sum;
}

NI long jumps_to_either_tier() {
  volatile long sum = 0, visits = 0;
  long a = size * 3L, b = size * 5L, c = size * 7L, d = size * 11L, e = size * 13L, f = size * 17L, g = size * 19L;
  for (int i = 0; i < size; i++) sum = sum + i;
  if (setjmp(outer)) visits = visits + 1;
  for (volatile int i = 0; i < trips; i = i + 1) {
    char scratch[size + i];
    if (setjmp(inner) == 0) jump_if(i % 3 == 0, inner), sum = sum + fill(scratch, size + i, 1);
    else sum = sum + (a ^ i) + (b ^ i) + (c ^ i) + (d ^ i) + (e ^ i) + (f ^ i) + (g ^ i);
    jump_if(visits < 4 && i == trips - 7, outer);
  }
  return sum + visits;
}

NI long throws_from_loop() {
  long sum = 0;
  for (int i = 0; i < size; i++) sum += on_own_stack(i);
  for (int i = 0;; i++) {
    char *more = (char *)alloca(size);
    try {
      throw_if(i % 500 == 0);
    } catch (int value) {
      sum += value;
    }
    if (sum += fill(more, size, 2), i == trips) throw sum;
  }
}

int main() {
  long first = leaves_older_scope(), second = jumps_to_either_tier();
  try {
    throws_from_loop();
  } catch (long third) {
    printf("%ld %ld %ld\n", first, second, third);
  }
}
