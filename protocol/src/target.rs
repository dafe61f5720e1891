//! The machine that code is compiled for, as the executor describes it.

use serde::{Deserialize, Serialize};

/// An executor's kind of machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TargetInfo {
    /// As LLVM spells it.
    pub triple: String,
    /// In bytes.
    pub page_size: u64,
    /// What its CPU has.
    pub features: CpuFeatures,
}

bitflags::bitflags! {
    /// The extensions of x86-64 that the compilers can use.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
    pub struct CpuFeatures: u64 {
        const SSE3 = 1;
        const SSSE3 = 1 << 1;
        const SSE41 = 1 << 2;
        const SSE42 = 1 << 3;
        const POPCNT = 1 << 4;
        const CMPXCHG16B = 1 << 5;
        const AVX = 1 << 6;
        const AVX2 = 1 << 7;
        const FMA = 1 << 8;
        const BMI1 = 1 << 9;
        const BMI2 = 1 << 10;
        const LZCNT = 1 << 11;
        const F16C = 1 << 12;
    }
}
