// Checks catches, cleanups and rethrows in loops that are hot enough to be optimised, with their callees, as they run.
#include <cstdio>
static long destroyed;
struct Guard { ~Guard() { destroyed++; } };
struct Odd { long value; };
[[gnu::noinline]] void raise(long i) {
  if (i % 3 == 0) throw Odd{i};
  if (i % 3 == 1) throw int(i);
  throw 0.5;
}
long plain(long i) {
  if (i % 40009 == 0) raise(i);
  return i & 7;
}
long guarded(long i) {
  Guard guard;
  return plain(i) + 1;
}
long picky(long i) {
  try { return guarded(i); } catch (double) { return 1000; }
}
long (*volatile through_pointer)(long) = picky;
int main() {
  long sum = 0, local[4] = {};
  for (int round = 0; round < 3; round++) {
    Guard guard;
    for (long i = 1; i < 3000000; i++) {
      try {
        try { local[i & 3] += round == 1 ? through_pointer(i) : picky(i); } catch (Odd &odd) { sum += odd.value; throw; }
      } catch (int value) { sum -= value; } catch (...) { sum ^= round; }
    }
  }
  std::printf("%ld %ld %ld %ld %ld %ld\n", sum, destroyed, local[0], local[1], local[2], local[3]);
}
