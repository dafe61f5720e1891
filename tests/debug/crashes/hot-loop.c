// It crashes in optimised code, within a call that farjit may have inlined.
// report: signal 11 (SIGSEGV) at address 0x20
// frame: fetch at program.c:11
// frame: sum at program.c:17
// frame: main at program.c:22
static int cell = 1;
int *volatile places[2] = {&cell, (int *)32};

int fetch(long trip) {
  int *place = places[trip == 20000000];
  return *place;
}

long sum(void) {
  long total = 0;
  for (long trip = 0; trip < 30000000; trip++)
    total += fetch(trip);
  return total;
}

int main(void) {
  return sum() == 0;
}
