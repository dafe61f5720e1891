//! Integer arithmetic that selects, saturates or reports overflow.

use cranelift_codegen::ir::Opcode;
use farjit_ir::{BinaryOp, IntPredicate, Type};

use super::Emitter;
use crate::lower::repr::{Repr, Val};

impl Emitter<'_> {
    /// The lane width of an integer type that CLIF has as it is, scalar or vector.
    pub(super) fn machine_width(&self, ty: Type) -> Option<u32> {
        let whole = matches!(self.types.scalar(ty), Type::I8 | Type::I16 | Type::I32 | Type::I64);
        (whole && !matches!(self.repr(ty), Repr::Lanes { .. })).then(|| self.width(ty))
    }

    pub(super) fn is_machine_scalar(&self, ty: Type) -> bool {
        matches!(ty, Type::I8 | Type::I16 | Type::I32 | Type::I64)
    }

    /// `x` if it relates so to `y`, and otherwise `y`.
    pub fn extreme(&self, predicate: IntPredicate, x: &Val, y: &Val) -> Val {
        if self.machine_width(x.ty).is_none() {
            return self.select(&self.icmp(predicate, x, y), x, y);
        }
        let opcode = match predicate {
            IntPredicate::Sgt => Opcode::Smax,
            IntPredicate::Slt => Opcode::Smin,
            IntPredicate::Ugt => Opcode::Umax,
            _ => Opcode::Umin,
        };
        x.zip(y, |x, y| self.b.binary(opcode, x, y))
    }

    pub fn abs(&self, x: &Val) -> Val {
        match self.machine_width(x.ty) {
            Some(_) => x.map(|part| self.b.unary(Opcode::Iabs, part)),
            None => self.negate_where(&self.sign_mask(x), x),
        }
    }

    /// -1, 0 or 1 as `x` is less than, equal to or greater than `y`.
    pub fn three_way(&self, signed: bool, x: &Val, y: &Val, to: Type) -> Val {
        let greater = if signed { IntPredicate::Sgt } else { IntPredicate::Ugt };
        let [above, below] = [(x, y), (y, x)].map(|(x, y)| self.resize(&self.icmp(greater, x, y), to, false));
        self.sub(&above, &below)
    }

    /// Adds, subtracts, multiplies or shifts left, and says whether the true result does not fit.
    pub fn overflowing(&self, op: BinaryOp, signed: bool, x: &Val, y: &Val) -> (Val, Val) {
        let opcode = match (op, signed) {
            (BinaryOp::Add, true) => Some(Opcode::SaddOverflow),
            (BinaryOp::Sub, true) => Some(Opcode::SsubOverflow),
            (BinaryOp::Mul, true) => Some(Opcode::SmulOverflow),
            (BinaryOp::Mul, false) => Some(Opcode::UmulOverflow),
            _ => None,
        };
        if let Some(opcode) = opcode.filter(|_| self.is_machine_scalar(x.ty)) {
            let (result, overflowed) = self.b.checked(opcode, x.one(), y.one());
            return (Val::new(x.ty, result), Val::new(Type::I1, overflowed));
        }
        let result = self.binary(op, x, y);
        let negative = |x: &Val| self.icmp_with(IntPredicate::Slt, x, 0);
        let overflowed = match (op, signed) {
            (BinaryOp::Add, false) => self.icmp(IntPredicate::Ult, &result, x),
            (BinaryOp::Sub, false) => self.icmp(IntPredicate::Ult, x, y),
            (BinaryOp::Add, true) => negative(&self.and(&self.xor(&result, x), &self.xor(&result, y))),
            (BinaryOp::Sub, true) => negative(&self.and(&self.xor(&result, x), &self.xor(x, y))),
            (BinaryOp::Shl, _) => {
                self.icmp(IntPredicate::Ne, &if signed { self.ashr(&result, y) } else { self.lshr(&result, y) }, x)
            }
            _ => {
                let double = self.shaped_like(x.ty, self.int_type(2 * self.width(x.ty)));
                let [x, y, result] = [x, y, &result].map(|value| self.resize(value, double, signed));
                self.icmp(IntPredicate::Ne, &self.mul(&x, &y), &result)
            }
        };
        (result, overflowed)
    }

    /// Adds, subtracts or shifts left, and gives the nearest value that fits.
    pub fn saturating(&self, op: BinaryOp, signed: bool, x: &Val, y: &Val) -> Val {
        if op != BinaryOp::Shl && !self.is_machine_scalar(x.ty) && matches!(self.machine_width(x.ty), Some(8 | 16)) {
            let opcode = match (op, signed) {
                (BinaryOp::Add, true) => Opcode::SaddSat,
                (BinaryOp::Add, false) => Opcode::UaddSat,
                (_, true) => Opcode::SsubSat,
                (_, false) => Opcode::UsubSat,
            };
            return x.zip(y, |x, y| self.b.binary(opcode, x, y));
        }
        let (result, overflowed) = self.overflowing(op, signed, x, y);
        let limit = match signed {
            // These overflow only away from zero on the side of `x`.
            true => self.xor(&self.sign_mask(x), &self.low_ones(x.ty, self.width(x.ty) - 1)),
            false => self.int(x.ty, if op == BinaryOp::Sub { 0 } else { -1 }),
        };
        self.select(&overflowed, &limit, &result)
    }
}
