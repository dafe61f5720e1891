// Checks that `dladdr` places the program's own addresses in its file, and others where they are.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
static int variable = 1;
static void describe(const void *address, const char *program) {
  Dl_info info;
  if (!dladdr(address, &info)) puts("nowhere");
  else printf("%d %d %d\n", !strcmp(info.dli_fname, program), info.dli_fbase <= address, info.dli_sname != 0);
}
int main(int count, char **arguments) {
  describe(describe, arguments[0]);
  describe(&variable, arguments[0]);
  describe(dlsym(RTLD_DEFAULT, "qsort"), arguments[0]);
  describe(&count, arguments[0]);
}
