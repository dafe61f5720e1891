//! The attributes that change what code does or how it should be compiled. Readers drop the rest.

use std::sync::Arc;

use crate::Type;

/// An alignment in bytes, kept as its logarithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Align(u8);

impl Align {
    pub const ONE: Self = Self(0);

    /// `None` unless `bytes` is a power of two up to LLVM's limit of 4 GiB.
    pub fn from_bytes(bytes: u64) -> Option<Self> {
        bytes.is_power_of_two().then_some(bytes.trailing_zeros().into()).and_then(Self::from_log2)
    }

    pub fn from_log2(log2: u64) -> Option<Self> {
        (log2 <= 32).then_some(Self(log2 as u8))
    }

    pub fn bytes(self) -> u64 {
        1 << self.0
    }
}

/// A calling convention, by LLVM's number for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CallConv(pub u16);

impl CallConv {
    pub const C: Self = Self(0);
    pub const FAST: Self = Self(8);
    pub const COLD: Self = Self(9);
    pub const PRESERVE_MOST: Self = Self(14);
    pub const PRESERVE_ALL: Self = Self(15);
    pub const SWIFT: Self = Self(16);
    pub const CXX_FAST_TLS: Self = Self(17);
    pub const TAIL: Self = Self(18);
    pub const SWIFT_TAIL: Self = Self(20);
    pub const PRESERVE_NONE: Self = Self(21);
    pub const X86_64_SYSV: Self = Self(78);
    pub const WIN64: Self = Self(79);
    pub const X86_VECTOR_CALL: Self = Self(80);
    pub const X86_REG_CALL: Self = Self(92);
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct FunctionFlags: u32 {
        const ALWAYS_INLINE = 1;
        const NO_INLINE = 1 << 1;
        const COLD = 1 << 2;
        const NO_RETURN = 1 << 3;
        const NO_UNWIND = 1 << 4;
        const RETURNS_TWICE = 1 << 5;
        const NAKED = 1 << 6;
        const STRICT_FP = 1 << 7;
        /// `"disable-tail-calls"="true"`.
        const NO_TAIL_CALLS = 1 << 8;
        /// `"target-features"` has `+avx`, so 256-bit vectors travel in one register.
        const AVX = 1 << 9;
        /// `"target-features"` has `+avx512f`, so 512-bit vectors do.
        const AVX512 = 1 << 10;
        /// `"target-features"` has `+fma`, so `llvm.fmuladd` rounds once.
        const FMA = 1 << 11;
        /// `gc "shadow-stack"`.
        const SHADOW_STACK = 1 << 12;
        /// `"no_caller_saved_registers"`.
        const KEEPS_REGISTERS = 1 << 13;
        /// `"stackrealign"` or `alignstack`: its callers may not have aligned the stack.
        const REALIGNS_STACK = 1 << 14;
        /// It is to call a hook of `-finstrument-functions`, and no pass has added the call yet.
        const AWAITS_HOOKS = 1 << 15;
        /// `"trap-func-name"`, on a call.
        const NAMED_TRAP = 1 << 16;
    }

    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct ParamFlags: u16 {
        const SIGN_EXTEND = 1;
        const ZERO_EXTEND = 1 << 1;
        const STRUCT_RETURN = 1 << 2;
        const IN_REG = 1 << 3;
        const NEST = 1 << 4;
        /// `inalloca` or `preallocated`.
        const IN_ALLOCA = 1 << 5;
        const SWIFT_SELF = 1 << 6;
        const SWIFT_ERROR = 1 << 7;
        const SWIFT_ASYNC = 1 << 8;
        /// `immarg`.
        const IMMEDIATE = 1 << 9;
    }
}

impl FunctionFlags {
    /// The flags that `gc "strategy"` stands for.
    pub(crate) fn from_collector(strategy: &[u8]) -> Self {
        if strategy == b"shadow-stack" { Self::SHADOW_STACK } else { Self::empty() }
    }

    /// The flags that the attribute `"key"="value"` stands for.
    pub fn from_string_attribute(key: &[u8], value: &[u8]) -> Self {
        let feature = |name: &[u8]| match name {
            b"+avx" | b"+avx2" => Self::AVX,
            b"+fma" => Self::AVX | Self::FMA,
            b"+avx512f" => Self::AVX | Self::FMA | Self::AVX512,
            _ => Self::empty(),
        };
        match (key, value) {
            (b"disable-tail-calls", b"true") => Self::NO_TAIL_CALLS,
            (b"no_caller_saved_registers", _) => Self::KEEPS_REGISTERS,
            (b"stackrealign", _) => Self::REALIGNS_STACK,
            (b"trap-func-name", [_, ..]) => Self::NAMED_TRAP,
            _ if key.starts_with(b"instrument-function-") && value.starts_with(b"__cyg_profile_") => Self::AWAITS_HOOKS,
            (b"target-features", _) => value.split(|&byte| byte == b',').map(feature).collect(),
            _ => Self::empty(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ParamAttrs {
    pub flags: ParamFlags,
    /// The type that a `byval` pointer's copy has.
    pub by_value: Option<Type>,
    /// Kept only beside `byval`.
    pub align: Option<Align>,
}

/// The attributes of a function or of one call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes {
    pub function: FunctionFlags,
    pub result: ParamFlags,
    /// By position, ending with the last that has any. `None` when none has, as is usual.
    pub params: Option<Arc<[ParamAttrs]>>,
}

impl Attributes {
    #[inline]
    pub fn param(&self, index: usize) -> ParamAttrs {
        self.params.as_ref().and_then(|params| params.get(index)).copied().unwrap_or_default()
    }
}
