// Checks nested handlers in a loop, and the roots and frames that a longjmp finds.
// stdout: caught 3000 2000 sum 17997000 frames 0 handlers 0
// stdout: nested differ 1, later shares 1
#include "../fixtures/collector.h"

__attribute__((noinline)) static void descend(int depth, int throws) {
  Pair **root = gc_root();
  *root = cons(depth, NULL);
  if (depth > 0) descend(depth - 1, throws);
  else if (throws) _longjmp(state.handlers->buffer, 1);
  if ((*root)->value != depth) abort();
}

__attribute__((noinline)) static long value_of(Pair **args) {
  collect();
  return args[0]->value + args[1]->value;
}

static int inner_catches, outer_catches;

__attribute__((noinline)) static long trips(void) {
  static long sum, i;
  for (i = 0; i < 6000; i++) {
    // Only the handlers' code reads these two, so no edge of the graph says that they are alive in the bodies.
    Pair **latest = gc_root(), **pending = gc_args(2);
    pending[0] = cons(i, NULL);
    pending[1] = cons(0, NULL);
    if (enter_handler() == 0) {
      if (enter_handler() == 0) {
        Pair **scratch = gc_args(2);
        scratch[0] = cons(-1, NULL);
        scratch[1] = cons(1, NULL);
        *latest = cons(i + value_of(scratch), NULL);
        descend(3, i % 2);
      } else {
        collect();
        inner_catches += (*latest)->value == i && frames() == 1;
      }
      if (i % 3 != 0) {
        farjit_leave_handlers(2);
        sum += i;
        continue;
      }
      farjit_leave_handlers(1);
      descend(2, 1);
      abort();
    }
    farjit_leave_handlers(1);
    outer_catches += frames() == 1;
    sum += value_of(pending);
  }
  return sum;
}

int main(void) {
  long sum = trips();
  printf("caught %d %d sum %ld frames %d handlers %d\n", inner_catches, outer_catches, sum, frames(), !!state.handlers);
  enter_handler();
  Handler *first = state.handlers;
  enter_handler();
  Handler *nested = state.handlers;
  farjit_leave_handlers(2);
  enter_handler();
  printf("nested differ %d, later shares %d\n", first != nested, first == state.handlers);
  farjit_leave_handlers(1);
}
