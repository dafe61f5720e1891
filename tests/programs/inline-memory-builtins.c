// Checks that a program can define `memcpy` and `memset` by the builtins that promise to call neither.
// flags: -fno-builtin
#include <stdio.h>
enum { BLOCK = 300 };
void *memcpy(void *to, const void *from, size_t size) {
  if (size == BLOCK) __builtin_memcpy_inline(to, from, BLOCK);
  else for (size_t at = 0; at < size; at++) ((volatile char *)to)[at] = ((const char *)from)[at];
  return to;
}
void *memset(void *to, int byte, size_t size) {
  if (size == BLOCK) __builtin_memset_inline(to, byte, BLOCK);
  else for (size_t at = 0; at < size; at++) ((volatile char *)to)[at] = byte;
  return to;
}
static char first[BLOCK + 2], second[BLOCK + 2];
static volatile size_t size = BLOCK;
int main(void) {
  memset(first + 1, 7, size);
  first[100] = 9;
  memcpy(second + 1, first + 1, size);
  printf("%d %d %d %d %d\n", second[0], second[1], second[100], second[BLOCK], second[BLOCK + 1]);
}
