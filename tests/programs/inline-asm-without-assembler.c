// The inline assembly that is encoded without an assembler.
#include <cpuid.h>
#include <stdio.h>

typedef float Floats __attribute__((vector_size(16)));
struct Big { long words[5]; };

int main(int argc, char **argv) {
  int number = argc + 6, spare;
  double real = argc / 4.;
  long double extended = argc + .25L;
  Floats floats = {1, 2, argc, 4};
  struct Big big = {{1, 2, 3, 4, argc}};
  char *pointer = argv[0];
  asm volatile("" ::: "memory");
  asm("" : "+r"(number), "+x"(real), "+t"(extended), "+x"(floats), "=r"(spare));
  asm volatile("# only %0\n\t/* comments; here */" : "+r,m"(number), "+m,r"(big) : "g,g"(pointer) : "memory");
  asm volatile(".p2align 5\n\tnop; .balign 8" : "+g"(pointer));
  printf("%d %g %Lg %g %ld %d\n", number, real, extended, floats[2], big.words[4], pointer == argv[0]);

  long same, narrow;
  asm("" : "=d"(same) : "d"(argc + 40L));
  asm("" : "=r"(narrow) : "0"(pointer - argv[0] + (char *)9));
  printf("%ld %lx\n", same, narrow);

  unsigned a, b, c, d;
  __cpuid(0, a, b, c, d);
  printf("%x %x %x %x\n", a, b, c, d);
  __cpuid_count(7, 0, a, b, c, d);
  printf("%x\n", b);
  asm("cpuid" : "=a"(a), "=b"(b), "=c"(c), "=d"(d) : "a"(0), "c"(0));
  printf("%x %x %x\n", b, c, d);
  asm("cpuid" : "=a"(a) : "a"(0) : "ebx", "ecx", "edx");
  printf("%x %d\n", a, number);
  asm("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  asm(".byte 0x0f, 0x01, 0xd0" : "=a"(b), "=d"(d) : "c"(0));
  printf("%x %x\n", a, b);

  asm volatile("rdtsc" : "=a"(a), "=d"(b));
  asm volatile("pause; rep; nop; rep nop; lfence; mfence; sfence" ::: "memory");
  asm volatile("rdtscp" : "=a"(a), "=d"(d), "=c"(c));
  printf("%d\n", d - b < 1000);
  fflush(stdout);

  long written;
  asm volatile("syscall" : "=a"(written) : "a"(1), "D"(1), "S"("written\n"), "d"(8) : "rcx", "r11", "memory");
  if (written != 8) asm volatile("int3");
  asm volatile("ud2");
}
