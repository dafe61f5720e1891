#include "shared.h"

static Tracked own;
static int which() { return 2; }

extern "C" {
void *first_address();
Shape *make_square();
void raise_trouble(int code);

int second_singleton() { return ++singleton(); }
int second_template() { return Counter<int>::next(); }
int second_static() { return bump_file_count(); }
int second_ticks() { return ++ticks; }
int second_serials() { return only_one.serial * 100 + own.serial * 10 + one_for_each_thread.serial; }
int second_which() { return which(); }
int same_address() { return first_address() == (void *)&singleton; }

int same_class() {
  Shape *theirs = make_square();
  Square mine;
  int same = dynamic_cast<Square *>(theirs) && *(void **)theirs == *(void **)&mine && theirs->sides() == 4;
  delete theirs;
  return same;
}

int catch_trouble() {
  try {
    raise_trouble(42);
  } catch (const Trouble &trouble) {
    return trouble.code;
  }
  return 0;
}
}
