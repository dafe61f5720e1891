// What each snippet's front end emits again. It includes nothing, so that the snippets compile quickly.

inline int &singleton() {
  static int value = 10;
  return value;
}

template <typename T> struct Counter {
  static T count;
  static T next() { return ++count; }
};
template <typename T> T Counter<T>::count = 100;

extern "C" int constructions;
struct Tracked {
  int serial;
  Tracked() : serial(++constructions) {}
};
inline Tracked only_one;
inline thread_local Tracked one_for_each_thread;
inline thread_local int ticks = 5;

static int file_count = 7;
static int bump_file_count() { return ++file_count; }

struct Shape {
  virtual ~Shape() {}
  virtual int sides() const { return 0; }
};
struct Square : Shape {
  int sides() const override { return 4; }
};
struct Trouble {
  int code;
};

inline void *address_of_inline() { return (void *)&singleton; }
