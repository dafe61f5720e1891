// Checks that `.symver` picks a version. Only the later `realpath` allocates its result.
#include <stdio.h>
char *realpath(const char *, char *), *old_realpath(const char *, char *);
__asm__(".symver old_realpath, realpath@GLIBC_2.2.5");
int main(void) { printf("%d %d\n", !old_realpath("/", 0), !realpath("/", 0)); }
