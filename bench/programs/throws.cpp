// Throws through frames with destructors, rethrows, and catches by base class.
#include "work.h"
#include <cstdio>
#include <stdexcept>
#include <string>

static long unwound;

struct Guard {
  ~Guard() { unwound++; }
};

[[gnu::noinline]] static int descend(int depth, int value) {
  Guard guard;
  if (depth > 0) return descend(depth - 1, value) + 1;
  if (value % 3 == 0) throw std::out_of_range("value " + std::to_string(value));
  if (value % 3 == 1) throw value;
  return value;
}

[[gnu::noinline]] static int translate(int value) {
  try {
    return descend(value % 8, value);
  } catch (int) {
    throw std::invalid_argument("a bare number");
  } catch (...) {
    throw;
  }
}

int main() {
  long total = 0;
  for (int value = 0, count = work(30, 200000); value < count; value++) {
    try {
      total += translate(value);
    } catch (const std::logic_error &error) {
      total += strlen(error.what());
    }
  }
  printf("%ld %ld\n", total, unwound);
}
