// Built both as a shared library and as a module, with NAME for the function.
#ifndef NAME
#define NAME from_library
#endif

inline int &singleton() {
  static int value = 10;
  return value;
}
inline thread_local int ticks = 5;

extern "C" int NAME() { return ++singleton() * 100 + ++ticks; }
