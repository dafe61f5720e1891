// Rust's inline assembly, which is in Intel's syntax, and its CPU intrinsics.
use std::arch::asm;
use std::arch::x86_64::*;
use std::hint::black_box;

static TABLE: [u64; 2] = [11, 22];

extern "C" fn triple(x: u64) -> u64 {
    3 * x
}

#[target_feature(enable = "avx2")]
fn vectors(x: i32) -> [i32; 8] {
    let mut lanes = _mm256_set_epi32(x, 1, 2, 3, 4, 5, 6, -x);
    unsafe { asm!("vpaddd {0}, {0}, {0}", inout(ymm_reg) lanes) };
    let mixed = _mm256_madd_epi16(_mm256_shuffle_epi8(lanes, _mm256_srli_epi32::<1>(lanes)), lanes);
    unsafe { std::mem::transmute(_mm256_permutevar8x32_epi32(mixed, _mm256_sad_epu8(lanes, mixed))) }
}

#[target_feature(enable = "avx")]
fn comparisons(x: f32) -> [i32; 3] {
    let (floats, doubles) = (_mm_set_ps(x, 1.0, f32::NAN, -x), _mm256_set_pd(x.into(), 2.0, f64::NAN, 0.0));
    [
        _mm_movemask_ps(_mm_cmplt_ps(floats, _mm_set1_ps(1.5))),
        _mm_movemask_ps(_mm_cmp_ps::<_CMP_NEQ_OQ>(floats, _mm_set1_ps(1.0))),
        _mm256_movemask_pd(_mm256_cmp_pd::<_CMP_NGE_UQ>(doubles, _mm256_set1_pd(2.0))),
    ]
}

fn is_odd(x: u32) -> bool {
    unsafe { asm!("test {0:e}, 1", "jnz {1}", in(reg) x, label { return true }) };
    false
}

fn main() {
    let (mut sum, called, element): (u64, u64, u64);
    let (mut byte, mut real) = (black_box(200u8), black_box(1.5f64));
    unsafe {
        asm!("xor {0:e}, {0:e}", "2: add {0}, {1}", "dec {1}", "jnz 2b", out(reg) sum, inout(reg) black_box(10u64) => _);
        asm!("add {0}, {1}", "addsd {2}, {2}", inout(reg_byte) byte, const 7, inout(xmm_reg) real);
        asm!("call {}", sym triple, in("rdi") sum, lateout("rax") called, clobber_abi("C"));
        asm!("mov {0}, qword ptr [rip + {1} + 8]", out(reg) element, sym TABLE);
        asm!("shlq $4, {0}", inout(reg) sum, options(att_syntax, pure, nomem));
    }
    println!("{sum} {byte} {real} {called} {element} {} {}", is_odd(3), is_odd(4));
    println!("{:?}", __cpuid(0));
    std::hint::spin_loop();
    if is_x86_feature_detected!("avx2") {
        println!("{:?}", unsafe { (vectors(black_box(77)), comparisons(black_box(3.0))) });
    }
}
