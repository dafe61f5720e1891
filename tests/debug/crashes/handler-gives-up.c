// A handler that puts back what it found leaves the next fault to the report.
// report: signal 11 (SIGSEGV) at address 0x8
// frame: main at program.c:15
#include <signal.h>

static struct sigaction found;
int *volatile target = (int *)8;

static void give_up(int signal) {
  sigaction(signal, &found, 0);
}

int main(void) {
  sigaction(SIGSEGV, &(struct sigaction){.sa_handler = give_up}, &found);
  *target = 1;
}
