// report: signal 11 (SIGSEGV) at address 0x10
// frame: store at program.c:8
// frame: middle at program.c:12
// frame: main at program.c:17
int *volatile target = (int *)16;

static void store(int value) {
  *target = value;
}

__attribute__((noinline)) int middle(int value) {
  store(value);
  return *target + 1;
}

int main(int argc, char **argv) {
  return middle(argc) * 3;
}
