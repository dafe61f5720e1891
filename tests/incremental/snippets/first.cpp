#include "shared.h"

int constructions;
static Tracked own;
static int which() { return 1; }

extern "C" {
int first_singleton() { return ++singleton(); }
int first_template() { return Counter<int>::next(); }
int first_static() { return bump_file_count(); }
int first_ticks() { return ++ticks; }
int first_serials() { return only_one.serial * 100 + own.serial * 10 + one_for_each_thread.serial; }
int first_which() { return which(); }
void *first_address() { return address_of_inline(); }
Shape *make_square() { return new Square; }
void raise_trouble(int code) { throw Trouble{code}; }
}
