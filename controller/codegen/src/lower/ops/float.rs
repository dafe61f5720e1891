//! Floating-point arithmetic and comparison. Half precision works in `float`, as it does natively.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{Opcode, Value};
use farjit_ir::{BinaryOp, FloatKind, FloatPredicate, Type};

use super::Emitter;
use super::integer::opcode;
use crate::lower::repr::{Repr, Val};

/// `None` for the predicates that are constant.
pub fn condition(predicate: FloatPredicate) -> Option<FloatCC> {
    Some(match predicate {
        FloatPredicate::False | FloatPredicate::True => return None,
        FloatPredicate::Oeq => FloatCC::Equal,
        FloatPredicate::Ogt => FloatCC::GreaterThan,
        FloatPredicate::Oge => FloatCC::GreaterThanOrEqual,
        FloatPredicate::Olt => FloatCC::LessThan,
        FloatPredicate::Ole => FloatCC::LessThanOrEqual,
        FloatPredicate::One => FloatCC::OrderedNotEqual,
        FloatPredicate::Ord => FloatCC::Ordered,
        FloatPredicate::Uno => FloatCC::Unordered,
        FloatPredicate::Ueq => FloatCC::UnorderedOrEqual,
        FloatPredicate::Ugt => FloatCC::UnorderedOrGreaterThan,
        FloatPredicate::Uge => FloatCC::UnorderedOrGreaterThanOrEqual,
        FloatPredicate::Ult => FloatCC::UnorderedOrLessThan,
        FloatPredicate::Ule => FloatCC::UnorderedOrLessThanOrEqual,
        FloatPredicate::Une => FloatCC::NotEqual,
    })
}

/// How two floats relate. A predicate's number is the set of the relations that satisfy it.
mod relation {
    pub const EQUAL: u64 = 1;
    pub const GREATER: u64 = 2;
    pub const LESS: u64 = 4;
    pub const UNORDERED: u64 = 8;
}

impl Emitter<'_> {
    pub(super) fn float_binary(&self, op: BinaryOp, x: &Val, y: &Val) -> Val {
        let (x87, quad) = match op {
            BinaryOp::FAdd => ("farjit.x87.add", "__addtf3"),
            BinaryOp::FSub => ("farjit.x87.subtract", "__subtf3"),
            BinaryOp::FMul => ("farjit.x87.multiply", "__multf3"),
            BinaryOp::FDiv => ("farjit.x87.divide", "__divtf3"),
            _ => return self.math("fmod", &[x, y]),
        };
        match self.repr(x.ty) {
            Repr::Soft(FloatKind::X86Fp80) => self.x87(x87, &[x, y]),
            Repr::Soft(FloatKind::Fp128) => self.call_c(quad, &[x, y], x.ty),
            Repr::Soft(_) => self.in_single_precision(&[x, y], |x| self.binary(op, &x[0], &x[1])),
            _ => Val::new(x.ty, self.b.binary(opcode(op), x.one(), y.one())),
        }
    }

    /// Calls a helper that takes and gives `long double` in integer registers.
    pub fn x87(&self, helper: &str, args: &[&Val]) -> Val {
        let args: Vec<Value> = args.iter().flat_map(|arg| arg.parts.iter().copied()).collect();
        Val { ty: Type::X86_FP80, parts: self.call_helper(helper, &args, &[I64, I16]) }
    }

    /// Computes with half-precision operands as `float`, and rounds a float result to the first operand's type.
    pub fn in_single_precision(&self, args: &[&Val], compute: impl FnOnce(&[Val]) -> Val) -> Val {
        let widen =
            |arg: &&Val| if arg.ty == args[0].ty { self.float_resize(arg, Type::FLOAT) } else { (*arg).clone() };
        let result = compute(&args.iter().map(widen).collect::<Vec<_>>());
        if result.ty == Type::FLOAT { self.float_resize(&result, args[0].ty) } else { result }
    }

    /// Calls the C library's function `name` for the type of the first argument, lane by lane.
    pub fn math(&self, name: &str, args: &[&Val]) -> Val {
        self.math_giving(name, args, args[0].ty)
    }

    pub fn math_giving(&self, name: &str, args: &[&Val], result: Type) -> Val {
        let again = |args: &[Val], result| self.math_giving(name, &args.iter().collect::<Vec<_>>(), result);
        let suffix = match args[0].ty {
            Type::FLOAT => "f",
            Type::DOUBLE => "",
            Type::X86_FP80 => "l",
            Type::FP128 => "f128",
            half @ (Type::HALF | Type::BFLOAT) => {
                return self
                    .in_single_precision(args, |args| again(args, if result == half { Type::FLOAT } else { result }));
            }
            _ => return self.lanewise(result, args, |args| again(args, self.types.scalar(result))),
        };
        self.call_c(&format!("{name}{suffix}"), args, result)
    }

    /// Whether CLIF computes with this type directly: `float`, `double` and vectors of them.
    pub fn is_hard_float(&self, ty: Type) -> bool {
        match self.repr(ty) {
            Repr::Float(_) => true,
            Repr::Simd(simd) => simd.lane.is_float(),
            _ => false,
        }
    }

    pub fn fneg(&self, x: &Val) -> Val {
        if self.is_hard_float(x.ty) {
            return x.map(|part| self.b.unary(Opcode::Fneg, part));
        }
        let bits = self.float_bits(x);
        self.bitcast(&self.xor(&bits, &self.sign_bit(bits.ty)), x.ty)
    }

    pub fn fabs(&self, x: &Val) -> Val {
        if self.is_hard_float(x.ty) {
            return x.map(|part| self.b.unary(Opcode::Fabs, part));
        }
        self.bitcast(&self.magnitude_bits(x), x.ty)
    }

    /// The bits of a float, or of each lane, as an integer.
    pub fn float_bits(&self, x: &Val) -> Val {
        self.bitcast(x, self.shaped_like(x.ty, self.int_type(self.width(x.ty))))
    }

    pub fn magnitude_bits(&self, x: &Val) -> Val {
        let bits = self.float_bits(x);
        self.and(&bits, &self.low_ones(bits.ty, self.width(x.ty) - 1))
    }

    pub fn sign_bit(&self, ty: Type) -> Val {
        self.single_bit(ty, self.width(ty) - 1)
    }

    /// A constant that `float` holds exactly, in any floating-point type.
    pub fn float(&self, ty: Type, value: f32) -> Val {
        match self.types.scalar(ty) {
            scalar if scalar != ty => self.splat(ty, &self.float(scalar, value)),
            Type::DOUBLE => self.bitcast(&self.int(Type::I64, f64::from(value).to_bits() as i64), ty),
            _ => self.float_resize(&self.bitcast(&self.int(Type::I32, value.to_bits().into()), Type::FLOAT), ty),
        }
    }

    pub fn fcmp(&self, predicate: FloatPredicate, x: &Val, y: &Val) -> Val {
        let (b, result) = (&self.b, self.shaped_like(x.ty, Type::I1));
        let Some(condition) = condition(predicate) else {
            return self.int(result, (predicate == FloatPredicate::True).into());
        };
        let relation = match self.repr(x.ty) {
            Repr::Float(_) => return Val::new(result, b.fcmp(condition, x.one(), y.one())),
            Repr::Soft(FloatKind::X86Fp80) => {
                self.call_helper("farjit.x87.compare", &[&x.parts[..], &y.parts].concat(), &[I8])[0]
            }
            Repr::Soft(FloatKind::Fp128) => {
                let [order, unordered] =
                    ["__letf2", "__unordtf2"].map(|name| self.call_helper(name, &[x.one(), y.one()], &[I32])[0]);
                let [equal, greater, less, neither] =
                    [relation::EQUAL, relation::GREATER, relation::LESS, relation::UNORDERED]
                        .map(|bit| b.constant(I8, bit));
                let unequal = b.select(b.compare_with(IntCC::SignedLessThan, order, 0), less, greater);
                b.select(unordered, neither, b.select(order, unequal, equal))
            }
            Repr::Soft(_) => return self.in_single_precision(&[x, y], |x| self.fcmp(predicate, &x[0], &x[1])),
            Repr::Simd(simd) if !simd.is_soft() => {
                // SSE has no instruction for these two.
                let differ = |x, y| b.bor(b.fcmp(FloatCC::LessThan, x, y), b.fcmp(FloatCC::LessThan, y, x));
                let lanes = x.zip(y, |x, y| match predicate {
                    FloatPredicate::One => differ(x, y),
                    FloatPredicate::Ueq => b.bnot(differ(x, y)),
                    _ => b.fcmp(condition, x, y),
                });
                return self.mask_of(simd, &lanes);
            }
            _ => return self.lanewise(result, &[x, y], |x| self.fcmp(predicate, &x[0], &x[1])),
        };
        Val::new(result, b.compare_with(IntCC::NotEqual, b.band(relation, b.constant(I8, predicate as u64)), 0))
    }

    pub fn is_nan(&self, x: &Val) -> Val {
        self.fcmp(FloatPredicate::Uno, x, x)
    }
}
