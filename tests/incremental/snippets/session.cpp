// For the REPL to load.
extern "C" int printf(const char *, ...);

static int calls;
struct Noisy {
  Noisy() { printf("constructed\n"); }
  ~Noisy() { printf("destroyed\n"); }
} noisy;

int twice(int x) { return ++calls, 2 * x; }
int overloaded(int x) { return x; }
int overloaded(double) { return -1; }
int throws() { calls = 100; throw 1; }
int count() { return calls; }

int main(int argc, char **argv) {
  printf("%s", argv[argc - 1]);
  return argc;
}
