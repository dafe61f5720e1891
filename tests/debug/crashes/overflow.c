// report: signal 11 (SIGSEGV), a stack overflow
// frame: ...
// frame: descend at program.c:8
// frame: ...
__attribute__((noinline)) int descend(volatile char *above) {
  volatile char here[200];
  here[0] = *above;
  return descend(here) + here[1];
}

int main(void) {
  return descend("");
}
