// Every x86 intrinsic up to AVX2 that clang does not turn into plain IR, on edge cases and random bits.
// flags: -mavx2 -mfma -mf16c -maes -mpclmul -msha -mbmi -mbmi2 -madx -mrdrnd -mrdseed -mxsave -mclflushopt -mclwb
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <x86intrin.h>

enum { ROUNDS = 200 };

// Integers, floats, doubles and small counts, each as a whole vector, its low half and its lanes.
typedef struct {
  union { __m256i I; __m128i i; __m64 m; unsigned u[8]; unsigned long long q[4]; char bytes[32]; };
  union { __m256 F; __m128 f; float floats[8]; };
  union { __m256d D; __m128d d; double doubles[4]; };
  union { __m256i N; __m128i n; int counts[8]; };
} Input;

static Input inputs[ROUNDS + 2];
static unsigned long long state = 1, hash;

static unsigned next(unsigned below) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return (state >> 32) % below;
}

// There is one NaN, because which of two an operation passes on is up to the compiler.
static double number(void) {
  static const double edges[] = {0, -0., 0.5, -1.5, 2.5, 1, 2147483648., -2147483649., 1e19, 1e-40, INFINITY, -NAN};
  return next(3) ? (next(2000001) - 1e6) / (1 + next(4096)) : edges[next(12)];
}

static void fill(Input *input, int round) {
  static const char edges[] = {0, 0, 0, -128, -128, 127, -1, 1};
  for (int at = 0; at < 32; at++) input->bytes[at] = round % 3 ? next(256) : edges[next(8)];
  if (round % 8 == 6) input->I = _mm256_set1_epi16(round % 16 == 6 ? 0 : -1);
  if (round % 32 < 2) input->I = _mm256_set1_epi16(-32768);
  for (int at = 0; at < 8; at++) input->floats[at] = number();
  for (int at = 0; at < 4; at++) input->doubles[at] = number();
  for (int at = 0; at < 8; at++) input->counts[at] = at % 2 && next(4) ? 0 : next(next(2) ? 18 : 70);
}

__attribute__((noinline)) static void absorb(const void *bytes, int size) {
  for (int at = 0; at < size; at++) hash = (hash ^ ((const unsigned char *)bytes)[at]) * 1099511628211;
}

// Defines a function for one expression, which `main` finds in a section.
typedef struct { const char *name; void (*run)(const Input *, const Input *, const Input *); } Item;
#define ITEM(id, text, ...) \
  static void run##id(const Input *a, const Input *b, const Input *c) { \
    __auto_type result = (__VA_ARGS__); \
    absorb(&result, sizeof result); \
  } \
  __attribute__((used, section("items"))) static const Item item##id = {text, run##id};
#define NUMBERED(id, text, ...) ITEM(id, text, __VA_ARGS__)
#define T(...) NUMBERED(__COUNTER__, #__VA_ARGS__, __VA_ARGS__)

// One to three operands of the same kind, in both widths.
#define ONE(op, x, X) T(_mm_##op(a->x)) T(_mm256_##op(a->X))
#define TWO(op, x, X, ...) T(_mm_##op(a->x, b->x, ##__VA_ARGS__)) T(_mm256_##op(a->X, b->X, ##__VA_ARGS__))
#define THREE(op, x, X) T(_mm_##op(a->x, b->x, c->x)) T(_mm256_##op(a->X, b->X, c->X))
#define INTS(op) TWO(op, i, I)
#define FLOATS(op, ...) TWO(op##_ps, f, F, ##__VA_ARGS__) TWO(op##_pd, d, D, ##__VA_ARGS__)
#define SCALARS(op, ...) T(_mm_##op##_ss(a->f, b->f, ##__VA_ARGS__)) T(_mm_##op##_sd(a->d, b->d, ##__VA_ARGS__))

FLOATS(min) FLOATS(max) SCALARS(min) SCALARS(max) FLOATS(hadd) FLOATS(hsub) FLOATS(addsub)
ONE(rcp_ps, f, F) ONE(rsqrt_ps, f, F) T(_mm_rcp_ss(a->f)) T(_mm_rsqrt_ss(a->f))
THREE(fmaddsub_ps, f, F) THREE(fmaddsub_pd, d, D) THREE(fmadd_ps, f, F)
#define COMPARE(n) SCALARS(cmp, n) TWO(cmp_ps, f, F, n + 16) T(_mm_cmp_pd(a->d, b->d, n))
COMPARE(0) COMPARE(1) COMPARE(2) COMPARE(3) COMPARE(4) COMPARE(5) COMPARE(6) COMPARE(7)
COMPARE(8) COMPARE(9) COMPARE(10) COMPARE(11) COMPARE(12) COMPARE(13) COMPARE(14) COMPARE(15)
#define ORDER(op) SCALARS(comi##op) SCALARS(ucomi##op)
ORDER(eq) ORDER(neq) ORDER(lt) ORDER(le) ORDER(gt) ORDER(ge)
#define ROUND(mode) SCALARS(round, mode) T(_mm_round_ps(a->f, mode)) T(_mm_round_pd(a->d, mode)) \
  T(_mm256_round_ps(a->F, mode)) T(_mm256_round_pd(a->D, mode)) T(_mm256_cvtps_ph(a->F, mode & 7))
ROUND(0) ROUND(9) ROUND(2) ROUND(11) ROUND(4)
ONE(cvtps_epi32, f, F) ONE(cvttps_epi32, f, F) ONE(cvtpd_epi32, d, D) ONE(cvttpd_epi32, d, D) ONE(cvtpd_ps, d, D)
#define TO_INTEGER(op, x) T(_mm_cvt##op##_si32(a->x)) T(_mm_cvt##op##_si64(a->x))
TO_INTEGER(ss, f) TO_INTEGER(tss, f) TO_INTEGER(sd, d) TO_INTEGER(tsd, d) T(_mm_cvtsd_ss(a->f, b->d))
T(_mm_cvtps_ph(a->f, 1)) T(_mm256_cvtph_ps(_mm256_cvtps_ph(a->F, 0)))
TWO(dp_ps, f, F, 0xb5) T(_mm_dp_pd(a->d, b->d, 0x31)) T(_mm_insert_ps(a->f, b->f, 0x94))
THREE(blendv_ps, f, F) THREE(blendv_pd, d, D) THREE(blendv_epi8, i, I)
ONE(movemask_ps, f, F) ONE(movemask_pd, d, D) ONE(movemask_epi8, i, I)
#define TEST(op) FLOATS(op) T(_mm_##op##_si128(a->i, b->i)) T(_mm256_##op##_si256(a->I, b->I))
TEST(testz) TEST(testc) TEST(testnzc)

INTS(packs_epi16) INTS(packs_epi32) INTS(packus_epi16) INTS(packus_epi32) INTS(avg_epu8) INTS(avg_epu16)
INTS(madd_epi16) INTS(maddubs_epi16) INTS(mulhi_epi16) INTS(mulhi_epu16) INTS(mulhrs_epi16) INTS(sad_epu8)
INTS(hadd_epi16) INTS(hadd_epi32) INTS(hadds_epi16) INTS(hsub_epi16) INTS(hsub_epi32) INTS(hsubs_epi16)
INTS(sign_epi8) INTS(sign_epi16) INTS(sign_epi32) INTS(shuffle_epi8) TWO(mpsadbw_epu8, i, I, 0x1d)
T(_mm_minpos_epu16(a->i)) T(_mm_lddqu_si128((void *)a->bytes + 3)) T(_mm256_lddqu_si256((void *)a->bytes + 3))
#define SHIFT(op, lanes) T(_mm_##op##_##lanes(a->i, b->n)) T(_mm256_##op##_##lanes(a->I, b->n)) \
  T(_mm_##op##i_##lanes(a->i, b->counts[0] - 1)) T(_mm256_##op##i_##lanes(a->I, 7)) T(_mm_##op##i_##lanes(a->i, 64))
SHIFT(sll, epi16) SHIFT(sll, epi32) SHIFT(sll, epi64) SHIFT(srl, epi16) SHIFT(srl, epi32) SHIFT(srl, epi64)
SHIFT(sra, epi16) SHIFT(sra, epi32)
#define SHIFT_EACH(op) T(_mm_##op(a->i, b->n)) T(_mm256_##op(a->I, b->N))
SHIFT_EACH(sllv_epi32) SHIFT_EACH(sllv_epi64) SHIFT_EACH(srlv_epi32) SHIFT_EACH(srlv_epi64) SHIFT_EACH(srav_epi32)
T(_mm_permutevar_ps(a->f, b->i)) T(_mm256_permutevar_ps(a->F, b->I))
T(_mm_permutevar_pd(a->d, b->i)) T(_mm256_permutevar_pd(a->D, b->I))
T(_mm256_permutevar8x32_epi32(a->I, b->I)) T(_mm256_permutevar8x32_ps(a->F, b->I))

#define STORED(...) ({ Input out = *c; __VA_ARGS__; out.I; })
#define MASKED(lanes, x, X) T(_mm_maskload_##lanes((void *)a, b->i)) T(_mm256_maskload_##lanes((void *)a, b->I)) \
  T(STORED(_mm_maskstore_##lanes((void *)&out, b->i, a->x))) T(STORED(_mm256_maskstore_##lanes((void *)&out, b->I, a->X)))
MASKED(ps, f, F) MASKED(pd, d, D) MASKED(epi32, i, I) MASKED(epi64, i, I)
T(_mm_maskload_ps(0, a->n)) T(STORED(_mm_maskmoveu_si128(a->i, b->i, out.bytes + 5)))
#define MIDDLE ((void *)&inputs[ROUNDS / 2])
#define GATHER(lanes, x, by_32, index_32, by_64) \
  T(_mm_mask_i32gather_##lanes(a->x, MIDDLE, b->i >> 59 & 0xffffffff | b->i >> 56 << 32, c->x, 4)) \
  T(_mm_mask_i64gather_##lanes(a->x, MIDDLE, b->i >> 56, c->x, 1)) \
  T(_mm256_mask_i32gather_##lanes(a->by_32, MIDDLE, b->index_32, c->by_32, 8)) \
  T(_mm256_mask_i64gather_##lanes(a->by_64, MIDDLE, b->I >> 56, c->by_64, 2))
GATHER(ps, f, F, N, f) GATHER(pd, d, D, n, D) GATHER(epi32, i, I, N, i) GATHER(epi64, i, I, n, I)

#define STRINGS(result, mode) T(_mm_cmpistr##result(a->i, b->i, mode)) \
  T(_mm_cmpestr##result(a->i, c->counts[0], b->i, c->counts[2], mode))
STRINGS(m, 0x40) STRINGS(i, 4) STRINGS(a, 8) STRINGS(c, 0) STRINGS(o, 4) STRINGS(s, 1) STRINGS(z, 12)
#define PAIR(op, ...) T(_mm_##op(a->i, b->i, ##__VA_ARGS__))
PAIR(aesenc_si128) PAIR(aesenclast_si128) PAIR(aesdec_si128) PAIR(aesdeclast_si128) PAIR(clmulepi64_si128, 0x10)
T(_mm_aesimc_si128(a->i)) T(_mm_aeskeygenassist_si128(a->i, 0x1b))
PAIR(sha1rnds4_epu32, 2) PAIR(sha1nexte_epu32) PAIR(sha1msg1_epu32) PAIR(sha1msg2_epu32)
PAIR(sha256msg1_epu32) PAIR(sha256msg2_epu32) PAIR(sha256rnds2_epu32, c->i)

#define WORDS(op) T(op(a->q[0], b->q[0]))
WORDS(_mm_crc32_u8) WORDS(_mm_crc32_u16) WORDS(_mm_crc32_u32) WORDS(_mm_crc32_u64)
WORDS(_pdep_u32) WORDS(_pdep_u64) WORDS(_pext_u32) WORDS(_pext_u64) WORDS(_bzhi_u32) WORDS(_bzhi_u64)
T(_bextr_u32(a->u[0], b->counts[0], b->counts[2])) T(_bextr_u64(a->q[0], b->counts[0], b->counts[2]))
#define CARRY(op, x) T(STORED(out.bytes[31] = op(c->bytes[0] & 6, a->x[0], b->x[0], out.x)))
CARRY(_addcarry_u32, u) CARRY(_addcarryx_u64, q) CARRY(_subborrow_u32, u) CARRY(_subborrow_u64, q)

T(_mm_madd_pi16(a->m, b->m)) T(_mm_packs_pi16(a->m, b->m)) T(_mm_slli_pi32(a->m, 3)) T(_mm_shuffle_pi8(a->m, b->m))
T(_mm_sad_pu8(a->m, b->m)) T(_mm_movemask_pi8(a->m)) T(_mm_cvtps_pi32(a->f)) T(_mm_empty(), 0)

#define RANDOM(op, type) T(({ type bits; while (!op(&bits)) _mm_pause(); 1; }))
RANDOM(_rdrand16_step, unsigned short) RANDOM(_rdrand32_step, unsigned) RANDOM(_rdrand64_step, unsigned long long)
T(({ unsigned short x; unsigned y; unsigned long long z; (_rdseed16_step(&x) | _rdseed32_step(&y) | _rdseed64_step(&z)) > 1; }))
T(({ unsigned cpu; unsigned long long start = __rdtsc(); start >> 32 && __rdtscp(&cpu) - start < 1ull << 40; }))
T(_xgetbv(0)) T(({ __writeeflags(__readeflags()); __readeflags() & 2; }))
T(_mm_sfence(), _mm_lfence(), _mm_mfence(), _mm_clflush(a), _mm_clflushopt(a), _mm_clwb(a), 0)
T(_mm256_zeroupper(), _mm256_zeroall(), a->I)
static int (*volatile to_integer)(__m128);
static int convert(__m128 x) { return _mm_cvtss_si32(x); }
T(({ unsigned old = _mm_getcsr(); _mm_setcsr(old | (b->u[0] & 0x6000)); int n = to_integer(a->f); _mm_setcsr(old); n; }))
T(({ static _Alignas(64) short area[2048]; _fxsave(area); _fxrstor64(area); _xsave64(area, 3); _xrstor(area, 3); area[0]; }))

extern const Item __start_items[], __stop_items[];

int main(void) {
  to_integer = convert;
  for (int round = 0; round < ROUNDS + 2; round++) fill(&inputs[round], round);
  for (const Item *item = __start_items; item < __stop_items; item++) {
    hash = 0;
    for (Input *input = inputs; input < inputs + ROUNDS; input++) item->run(input, input + 1, input + 2);
    printf("%016llx %.60s\n", hash, item->name);
  }
}
