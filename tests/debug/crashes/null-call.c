// report: signal 11 (SIGSEGV) at address 0x0
// frame: ?
// frame: main at program.c:7
int (*volatile missing)(void);

int main(void) {
  return missing() + 1;
}
