// Every kind of constraint and operand modifier in inline assembly.
// flags: -mavx2
#include <execinfo.h>
#include <immintrin.h>
#include <stdio.h>

static long table[4] = {10, 20, 30, 40};
static __thread int local = 5;
static volatile long seed = 0x0123456789abcdef;
__attribute__((used)) static long twice(long x) { return 2 * x; }

__attribute__((used)) static int trace(void **frames, int size) { return backtrace(frames, size); }

static void general(long x) {
  long sum, product = x;
  unsigned char high, low = x;
  short word;
  asm("lea (%2,%3,%c4), %0; imul %0, %1" : "=&r"(sum), "+R"(product) : "S"(x), "D"(x >> 9), "n"(4));
  asm("mov %h3, %b0; rol %4, %1; mov %w3, %2" : "=&Q"(high), "+&q"(low), "=r"(word) : "Q"(x), "Ic"((char)3));
  printf("%lx %lx %x %x %x\n", sum, product, high, low, word);

  unsigned __int128 wide = (unsigned __int128)x << 60 | 7;
  asm("add %1, %%rax; adc $1, %%rdx" : "+A"(wide) : "b"(-x));
  long quotient, rest;
  asm("divq %4" : "=d"(rest), "=a"(quotient) : "1"(x), "0"(3L), "rm"(x >> 20));
  printf("%lx %lx %lx %lx\n", (long)(wide >> 64), (long)wide, quotient, rest);

  register long r12 asm("r12") = x, r10 asm("r10") = 3;
  float real = 1.5f;
  asm("add %1, %0; xchg %k1, %2; xor %%ebx, %%ebx; xor %%r15d, %%r15d" : "+r"(r12), "+r"(r10), "+r"(real) :: "rbx", "r15");
  printf("%lx %lx %a\n", r12, r10, real);

  // The operands go round in a circle on the way in and on the way out.
  long first = x, second = 2, third = 3, fourth = 4;
  asm("sub %1, %0; sub %3, %2" : "+d"(first), "+S"(second), "+a"(third), "+D"(fourth));
  printf("%lx %lx %lx %lx\n", first, second, third, fourth);
}

static void many(long x) {
  long v[13] = {x, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}, sum;
  asm("add %0, %1; add %1, %2; add %2, %3; add %3, %4; add %4, %5; add %5, %6; add %6, %7; add %7, %8\n"
      "add %8, %9; add %9, %10; add %10, %11; add %11, %12; xor %12, %0"
      : "+r"(v[0]), "+r"(v[1]), "+r"(v[2]), "+r"(v[3]), "+r"(v[4]), "+r"(v[5]), "+r"(v[6]), "+r"(v[7]), "+r"(v[8]),
        "+r"(v[9]), "+r"(v[10]), "+r"(v[11]), "+r"(v[12]));
  for (int at = 0; at < 13; at++) printf("%lx ", v[at]);
  long a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, i = 9, j = 10, k = 11, l = 12, m = 13, n = 14, o = 15, p = x;
  asm("mov %1, %0; add %8, %0; add %15, %0; xor %16, %0" : "=&r"(sum)
      : "m"(a), "m"(b), "m"(c), "m"(d), "m"(e), "m"(f), "m"(g), "m"(h), "m"(i), "m"(j), "m"(k), "m"(l), "m"(m), "m"(n),
        "m"(o), "m"(p));
  printf("%lx\n", sum);
}

static void memory(long x, long *heap) {
  long either = x, any = 1, got, address;
  asm("addq %4, %0; addq %5, %1; addq $1, %H2; incl %3" : "+&rm"(either), "+g"(any), "+o"(*heap), "+m"(local)
      : "re"(100L), "ir"(x) : "memory");
  asm("mov 8+%2, %0; add %3, %0; add %a4, %0; lea %5, %1" : "=&r"(got), "=r"(address)
      : "m"(table[1]), "V"(*heap), "r"(heap), "p"(heap + 1) : "memory");
  asm("add %1, %0" : "+r,m"(any) : "m,r"(table[2]));
  printf("%lx %lx %lx %d %lx %ld\n", either, any, heap[1], local, got, (long *)address - heap);
}

static void constants(void) {
  long sum, element, called;
  asm("mov %1, %0; add %2, %0; add %3, %0; add $%n4, %0; shl %5, %0; add %6, %0; add %7, %0; add %8, %0; and %9, %k0"
      : "=r"(sum) : "i"(-5), "J"(63), "K"(-128), "n"(9), "M"(2), "N"(255), "O"(127), "X"(1000), "L"(0xffff));
  asm("mov %c1(%%rip), %0; add %a1, %0" : "=r"(element) : "i"(&table[3]));
  asm("sub $128, %%rsp; call %P1; add $128, %%rsp" : "=a"(called) : "X"(twice), "D"(21L) : "memory");
  printf("%ld %ld %ld\n", sum, element, called);
}

static void flags(long x) {
  for (long y = x - 1; y <= x + 1; y++) {
    _Bool equal;
    char below, sign;
    int greater, parity;
    long not_above;
    asm("cmp %7, %6" : "=@ccz"(equal), "=@ccb"(below), "=@ccs"(sign), "=@ccg"(greater), "=@ccnp"(parity), "=@ccna"(not_above)
        : "r"(x), "r"(y));
    printf("%d%d%d%d%d%ld\n", equal, below, sign, greater, parity, not_above);
  }
}

static void vectors(long x) {
  __m256i wide = _mm256_set_epi64x(x, 1, 2, 3), doubled;
  __m128 floats = {1, 2, 3, x};
  double real = x, other = 3;
  float single = 2;
  long bits;
  asm("vpaddq %2, %2, %0; vaddps %x2, %1, %1; vpxor %t1, %0, %0" : "=&x"(doubled), "+v"(floats) : "x"(wide));
  asm("subsd %1, %0; mulss %2, %2; movq %4, %3" : "+x"(real), "+Yz"(other), "+x"(single), "=x"(bits) : "r"(x));
  printf("%llx %llx %a %a %a %a %lx\n", doubled[0], doubled[3], floats[3], real, other, single, bits);

  double d[10] = {x, 1, 2, 3, 4, 5, 6, 7, 8, 9};
  asm("subsd %1, %0; mulsd %3, %2; addsd %5, %4; addsd %7, %6; divsd %9, %8; addsd %8, %9" : "+x"(d[0]), "+x"(d[1]),
      "+x"(d[2]), "+x"(d[3]), "+x"(d[4]), "+x"(d[5]), "+x"(d[6]), "+x"(d[7]), "+x"(d[8]), "+x"(d[9]));
  for (int at = 0; at < 10; at++) printf("%a ", d[at]);

  __m64 packed = (__m64)x;
  asm volatile("paddb %1, %0" : "+y"(packed) : "y"((__m64)(x >> 3)));
  volatile long kept = (long)packed;
  _mm_empty();
  printf("%lx\n", kept);
}

static void x87(long x) {
  // More rounds than the stack has registers, so that anything left on it shows.
  for (int round = 0; round < 9; round++) {
    long double root = x, angle, sine, cosine;
    double sum;
    float scaled;
    int whole;
    asm("fsqrt" : "+t"(root));
    asm("fpatan" : "=t"(angle) : "0"(root), "u"(round * 1e8L) : "st(1)");
    asm("fsincos" : "=t"(cosine), "=u"(sine) : "0"(angle));
    asm("fadd %2, %0" : "=&t"(sum) : "0"(1.5), "f"(sine));
    asm("fscale" : "=t"(scaled) : "0"(3.f), "u"((float)round));
    asm("fistpl %0" : "=m"(whole) : "t"(root) : "st");
    printf("%La %La %La %a %a %d\n", angle, sine, cosine, sum, scaled, whole);
  }
}

static int jump(int x) {
  int doubled, way = 1;
  asm goto("lea (%1,%1), %0; cmp $1, %1; jl %l[less]; jg %l[more]" : "=&r"(doubled) : "r"(x) : "cc" : less, more);
  way += doubled;
less:
  return way;
more:
  return -doubled;
}

// Each statement has its own counter, although their texts are the same.
#define COUNT(result) asm volatile(".pushsection .data; 1: .long 0; .popsection; incl 1b(%%rip); mov 1b(%%rip), %0" : "=r"(result))

static void text(long x) {
  long stacked, looped = 0, intel;
  int first, second;
  asm("mov %1, -8(%%rsp); sub $128, %%rsp; push %1; pop %0; add $128, %%rsp; add -8(%%rsp), %0" : "=&r"(stacked) : "r"(x));
  asm("again%=: {add $3, %0|add %0, 3} // a comment\n cmp $';', %0; jl again%=" : "+r"(looped));
  asm(".intel_syntax noprefix; lea %V0, [%V1 + 5]; .att_syntax" : "=r"(intel) : "r"(x));
#pragma nounroll
  for (int round = 0; round < 3; round++) COUNT(first);
  COUNT(second);
  printf("%lx %ld %lx %d %d\n", stacked, looped, intel, first, second);
}

asm(".macro quadruple register\n shl $2, \\register\n .endm");

static void unwinding(long x) {
  void *frames[64], **buffer = frames;
  int size = 64, depth;
  asm("quadruple %0" : "+r"(x));
  asm volatile("call %P3" : "=a"(depth), "+D"(buffer), "+S"(size) : "X"(trace) : "rbx", "r12", "rcx", "rdx", "r8", "r9", "r10",
               "r11", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "memory");
  void *outermost = frames[depth - 1];
  printf("%lx %d\n", x, outermost == frames[backtrace(frames, 64) - 1]);
}

__attribute__((naked)) static long seventh(long a, long b, long c, long d, long e, long f, long g) {
  asm("mov 8(%rsp), %rax");
  asm("lea %c0(%%rax,%%rdi), %%rdi; jmp %P1" :: "i"(100), "X"(twice));
}

int main(void) {
  long heap[2] = {7, 8};
  general(seed);
  many(seed);
  memory(seed, heap);
  constants();
  flags(seed);
  vectors(seed);
  x87(seed);
  printf("%d %d %d\n", jump(0), jump(1), jump(2));
  text(seed);
  unwinding(seed);
  printf("%ld\n", seventh(1, 2, 3, 4, 5, 6, 7));
}
