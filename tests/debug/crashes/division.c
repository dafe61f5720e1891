// report: signal 8 (SIGFPE)
// frame: main at program.c:6
volatile int zero;

int main(int argc, char **argv) {
  return (argc + 5) / zero;
}
