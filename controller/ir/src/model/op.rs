//! Operations. Flags that only permit optimisations (`nsw`, `inbounds`, `fast`) are not kept.

use crate::{Align, Attributes, Block, CallConv, CallId, List, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Binary {
        op: BinaryOp,
        lhs: Value,
        rhs: Value,
    },
    FNeg(Value),
    Freeze(Value),
    /// Converts to the type of the result.
    Cast {
        op: CastOp,
        value: Value,
    },
    ICmp {
        predicate: IntPredicate,
        lhs: Value,
        rhs: Value,
    },
    FCmp {
        predicate: FloatPredicate,
        lhs: Value,
        rhs: Value,
    },
    Select {
        condition: Value,
        then: Value,
        otherwise: Value,
    },
    /// Readers give a constant 1 where the source has no count.
    Alloca {
        ty: Type,
        count: Value,
        align: Align,
    },
    Load {
        pointer: Value,
        access: Access,
    },
    Store {
        pointer: Value,
        value: Value,
        access: Access,
    },
    GetElementPtr {
        source: Type,
        base: Value,
        indices: List<Value>,
    },
    Fence {
        ordering: Ordering,
        single_thread: bool,
    },
    /// The access has the ordering on success.
    CmpXchg {
        pointer: Value,
        expected: Value,
        new: Value,
        access: Access,
    },
    AtomicRmw {
        op: RmwOp,
        pointer: Value,
        value: Value,
        access: Access,
    },
    VaArg(Value),
    ExtractElement {
        vector: Value,
        index: Value,
    },
    InsertElement {
        vector: Value,
        element: Value,
        index: Value,
    },
    /// A lane that is poison or undefined is [`ANY_LANE`].
    ShuffleVector {
        first: Value,
        second: Value,
        mask: List<u32>,
    },
    ExtractValue {
        aggregate: Value,
        path: List<u32>,
    },
    InsertValue {
        aggregate: Value,
        element: Value,
        path: List<u32>,
    },
    Phi(List<Arm>),
    Call(CallId),
    /// A clause of array type is a filter, and any other a catch.
    LandingPad {
        cleanup: bool,
        clauses: List<Value>,
    },

    Return(Option<Value>),
    Jump(Block),
    Branch {
        condition: Value,
        then: Block,
        otherwise: Block,
    },
    Switch {
        value: Value,
        default: Block,
        cases: List<Arm>,
    },
    IndirectBr {
        address: Value,
        targets: List<Block>,
    },
    Invoke {
        call: CallId,
        normal: Block,
        unwind: Block,
    },
    /// `asm goto`. The first target is the one it falls through to.
    CallBr {
        call: CallId,
        targets: List<Block>,
    },
    Resume(Value),
    Unreachable,
}

pub const ANY_LANE: u32 = u32::MAX;

impl Op {
    #[inline]
    pub fn is_terminator(&self) -> bool {
        use Op::*;
        matches!(
            self,
            Return(_)
                | Jump(_)
                | Branch { .. }
                | Switch { .. }
                | IndirectBr { .. }
                | Invoke { .. }
                | CallBr { .. }
                | Resume(_)
                | Unreachable
        )
    }

    #[inline]
    pub fn call(&self) -> Option<CallId> {
        match *self {
            Op::Call(call) | Op::Invoke { call, .. } | Op::CallBr { call, .. } => Some(call),
            _ => None,
        }
    }
}

/// A phi's value from one predecessor, or a switch's target for one constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arm {
    pub value: Value,
    pub block: Block,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub callee: Value,
    /// A function type. It is the call's own, and may differ from the callee's.
    pub signature: Type,
    pub args: List<Value>,
    pub conv: CallConv,
    pub tail: TailKind,
    pub attributes: Attributes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TailKind {
    /// Unmarked, or `notail`.
    No,
    May,
    Must,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// Readers give the type's alignment where the source has none.
    pub align: Align,
    pub volatile: bool,
    pub ordering: Ordering,
}

impl Access {
    /// Neither volatile nor atomic.
    #[inline]
    pub fn is_plain(self) -> bool {
        !self.volatile && self.ordering == Ordering::NotAtomic
    }
}

/// Declares an enum whose variants have LLVM's spellings, in the order of their numbers in bitcode.
macro_rules! spelled {
    ($($(#[$doc:meta])* $name:ident { $($variant:ident $text:literal),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($variant),*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),*
                }
            }

            pub fn from_name(name: &[u8]) -> Option<Self> {
                Self::ALL.iter().copied().find(|item| item.name().as_bytes() == name)
            }
        }
    )*};
}

spelled! {
    /// Bitcode numbers the floating-point operations like their integer kin.
    BinaryOp {
        Add "add", Sub "sub", Mul "mul", UDiv "udiv", SDiv "sdiv", URem "urem", SRem "srem",
        Shl "shl", LShr "lshr", AShr "ashr", And "and", Or "or", Xor "xor",
        FAdd "fadd", FSub "fsub", FMul "fmul", FDiv "fdiv", FRem "frem",
    }
    CastOp {
        Trunc "trunc", ZExt "zext", SExt "sext", FpToUi "fptoui", FpToSi "fptosi", UiToFp "uitofp", SiToFp "sitofp",
        FpTrunc "fptrunc", FpExt "fpext", PtrToInt "ptrtoint", IntToPtr "inttoptr", Bitcast "bitcast",
        AddrSpaceCast "addrspacecast", PtrToAddr "ptrtoaddr",
    }
    /// Bitcode numbers these from 32.
    IntPredicate { Eq "eq", Ne "ne", Ugt "ugt", Uge "uge", Ult "ult", Ule "ule", Sgt "sgt", Sge "sge", Slt "slt", Sle "sle" }
    FloatPredicate {
        False "false", Oeq "oeq", Ogt "ogt", Oge "oge", Olt "olt", Ole "ole", One "one", Ord "ord",
        Uno "uno", Ueq "ueq", Ugt "ugt", Uge "uge", Ult "ult", Ule "ule", Une "une", True "true",
    }
    Ordering {
        NotAtomic "not_atomic", Unordered "unordered", Monotonic "monotonic", Acquire "acquire", Release "release",
        AcqRel "acq_rel", SeqCst "seq_cst",
    }
    RmwOp {
        Xchg "xchg", Add "add", Sub "sub", And "and", Nand "nand", Or "or", Xor "xor", Max "max", Min "min",
        UMax "umax", UMin "umin", FAdd "fadd", FSub "fsub", FMax "fmax", FMin "fmin", UIncWrap "uinc_wrap",
        UDecWrap "udec_wrap", USubCond "usub_cond", USubSat "usub_sat", FMaximum "fmaximum", FMinimum "fminimum",
    }
}

impl BinaryOp {
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self, Self::FAdd | Self::FSub | Self::FMul | Self::FDiv | Self::FRem)
    }
}

impl IntPredicate {
    pub fn is_signed(self) -> bool {
        matches!(self, Self::Sgt | Self::Sge | Self::Slt | Self::Sle)
    }
}
