// stdout: child gave 1
// error: undefined symbol `absent`
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

void absent(void);

int main(void) {
  if (fork() == 0) absent();
  int status;
  wait(&status);
  printf("child gave %d\n", WEXITSTATUS(status));
  return 1;
}
