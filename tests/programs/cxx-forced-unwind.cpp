// Checks pthread_exit, cancellation and a foreign exception passing through destructors and variable-length arrays.
#include <cstdio>
#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>
#include <unwind.h>
struct Noisy { const char *name; ~Noisy() { puts(name); } };
volatile int length = 300;
__attribute__((noinline)) void below_an_array(void (*action)()) {
  Noisy noisy{"array"};
  volatile char array[length];
  array[0] = 0;
  action();
}
void *exits(void *) {
  Noisy noisy{"exits"};
  try { below_an_array([] { pthread_exit((void *)7); }); } catch (abi::__forced_unwind &) { puts("forced"); throw; }
  return nullptr;
}
void *waits(void *) {
  Noisy noisy{"waits"};
  try { below_an_array([] { for (;;) pause(); }); } catch (...) { puts("cancelled"); throw; }
  return nullptr;
}
int main() {
  for (auto start : (void *(*[])(void *)){exits, waits}) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, nullptr, start, nullptr);
    if (start == waits) pthread_cancel(thread);
    pthread_join(thread, &result);
    printf("%ld\n", (long)result);
  }
  static _Unwind_Exception foreign{0x1234};
  try { below_an_array([] { _Unwind_RaiseException(&foreign); }); } catch (...) { puts("foreign"); }
}
