// Checks that an exception pops each frame that it passes: at a plain call, a cleanup, and a catch of another type.
// stdout: caught 3000 destroyed 3000 frames 0
#include "../fixtures/collector.h"

static int destroyed;

__attribute__((noinline)) static void fail(long value) { throw value; }

static void plain_call(long value) {
  Pair **root = gc_root();
  *root = cons(value, nullptr);
  collect();
  fail((*root)->value);
}

__attribute__((noinline)) static void other_type(long value) {
  Pair **root = gc_root();
  *root = cons(value, nullptr);
  try {
    plain_call(value);
  } catch (const char *) {
    abort();
  }
}

__attribute__((noinline)) static void cleanup(long value) {
  struct Check {
    Pair **root;
    long value;
    ~Check() { collect(), destroyed += (*root)->value == value && frames() == 2; }
  } check{gc_root(), value};
  *check.root = cons(value, nullptr);
  other_type(value);
}

__attribute__((noinline)) static int trips() {
  Pair **count = gc_root();
  *count = cons(0, nullptr);
  for (long i = 0; i < 3000; i++) {
    try {
      cleanup(i);
    } catch (long value) {
      collect();
      (*count)->value += value == i && frames() == 1;
    }
  }
  return (*count)->value;
}

int main() {
  int caught = trips();
  printf("caught %d destroyed %d frames %d\n", caught, destroyed, frames());
}
