//! Conversions between numbers.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::types::{F32, F64, I32, I64};
use cranelift_codegen::ir::{self, Opcode, Value};
use farjit_ir::{BinaryOp, CastOp, FloatPredicate, IntPredicate, Type};

use super::Emitter;
use crate::lower::repr::{Repr, Val};

/// How libgcc's names spell a floating-point type.
fn mode(ty: Type) -> &'static str {
    match ty {
        Type::HALF => "hf",
        Type::FLOAT => "sf",
        Type::DOUBLE => "df",
        Type::X86_FP80 => "xf",
        _ => "tf",
    }
}

impl Emitter<'_> {
    pub fn cast(&self, op: CastOp, x: &Val, to: Type) -> Val {
        match op {
            CastOp::Bitcast => self.bitcast(x, to),
            CastOp::SExt => self.resize(x, to, true),
            CastOp::Trunc
            | CastOp::ZExt
            | CastOp::PtrToInt
            | CastOp::PtrToAddr
            | CastOp::IntToPtr
            | CastOp::AddrSpaceCast => self.resize(x, to, false),
            _ if self.types.lanes(to).is_some() => self
                .simd_convert(op, x, to)
                .unwrap_or_else(|| self.lanewise(to, &[x], |x| self.cast(op, &x[0], self.types.scalar(to)))),
            CastOp::FpTrunc | CastOp::FpExt => self.float_resize(x, to),
            CastOp::SiToFp | CastOp::UiToFp => self.int_to_float(x, to, op == CastOp::SiToFp),
            CastOp::FpToSi | CastOp::FpToUi => self.float_to_int(x, to, op == CastOp::FpToSi),
        }
    }

    pub fn float_resize(&self, x: &Val, to: Type) -> Val {
        let b = &self.b;
        match (x.ty, to) {
            _ if x.ty == to => x.clone(),
            (Type::FLOAT, Type::DOUBLE) => Val::new(to, b.fpromote(F64, x.one())),
            (Type::DOUBLE, Type::FLOAT) => Val::new(to, b.fdemote(F32, x.one())),
            (Type::BFLOAT, _) => {
                let single = b.bitcast(F32, b.shift(Opcode::Ishl, b.resize(I32, x.one(), false), 16));
                self.float_resize(&Val::new(Type::FLOAT, single), to)
            }
            (Type::HALF, _) => self.float_resize(&self.call_c("__extendhfsf2", &[x], Type::FLOAT), to),
            (_, Type::BFLOAT) => self.round_to_bfloat(x),
            (Type::FLOAT | Type::DOUBLE, Type::X86_FP80) => {
                self.x87("farjit.x87.from_double", &[&self.float_resize(x, Type::DOUBLE)])
            }
            (Type::X86_FP80, Type::FLOAT) => Val::new(to, self.call_helper("farjit.x87.to_float", &x.parts, &[F32])[0]),
            (Type::X86_FP80, Type::DOUBLE) => {
                Val::new(to, self.call_helper("farjit.x87.to_double", &x.parts, &[F64])[0])
            }
            (_, Type::FP128) => self.call_c(&format!("__extend{}tf2", mode(x.ty)), &[x], to),
            _ => self.call_c(&format!("__trunc{}{}2", mode(x.ty), mode(to)), &[x], to),
        }
    }

    fn round_to_bfloat(&self, x: &Val) -> Val {
        let int = |value| self.int(Type::I32, value);
        let single = self.float_resize(x, Type::FLOAT);
        let mut bits = self.float_bits(&single);
        if x.ty != Type::FLOAT {
            // Rounding twice is right if the first is to the odd neighbour.
            let (near, exact) = (self.fabs(&self.float_resize(&single, x.ty)), self.fabs(x));
            let [above, inexact] = [FloatPredicate::Ogt, FloatPredicate::One]
                .map(|test| self.resize(&self.fcmp(test, &near, &exact), Type::I32, false));
            bits = self.or(&self.sub(&bits, &above), &inexact);
        }
        let high = self.lshr(&bits, &int(16));
        let rounded = self.lshr(&self.add(&bits, &self.add(&int(0x7fff), &self.and(&high, &int(1)))), &int(16));
        let result = self.select(&self.is_nan(&single), &self.or(&high, &int(0x40)), &rounded);
        self.bitcast(&self.resize(&result, Type::I16, false), Type::BFLOAT)
    }

    fn int_to_float(&self, x: &Val, to: Type, signed: bool) -> Val {
        let bits = self.width(x.ty);
        let signed_bits = bits + u32::from(!signed);
        let word = || self.resize(x, if signed_bits <= 32 { Type::I32 } else { Type::I64 }, signed).one();
        match self.repr(to) {
            Repr::Float(float) if signed_bits <= 64 => Val::new(to, self.b.fcvt_from_sint(float, word())),
            Repr::Float(float) if bits == 64 => Val::new(to, self.b.fcvt_from_uint(float, x.one())),
            // Every integer that `half` does not round to infinity is exact in `float`.
            _ if self.width(to) == 16 => self.float_resize(&self.int_to_float(x, Type::FLOAT, signed), to),
            _ if to == Type::X86_FP80 && signed_bits <= 64 => {
                self.x87("farjit.x87.from_integer", &[&self.resize(x, Type::I64, signed)])
            }
            _ if bits <= 128 => {
                let name = format!("__float{}ti{}", if signed { "" } else { "un" }, mode(to));
                self.call_c(&name, &[&self.resize(x, Type::I128, signed)], to)
            }
            _ if signed => {
                let magnitude = self.int_to_float(&self.negate_where(&self.sign_mask(x), x), to, false);
                self.select(&self.icmp_with(IntPredicate::Slt, x, 0), &self.fneg(&magnitude), &magnitude)
            }
            _ => {
                // The top 128 bits round as the whole does, if the lowest notes whether any below it is set.
                let excess = self.sub(&self.int(Type::I64, i64::from(bits) - 128), &self.count_zeros(x, true));
                let scale = self.select(&self.icmp_with(IntPredicate::Sgt, &excess, 0), &excess, &self.zero(Type::I64));
                let shift = self.resize(&scale, x.ty, false);
                let top = self.lshr(x, &shift);
                let lost = self.icmp(IntPredicate::Ne, &self.shl(&top, &shift), x);
                let [top, lost] = [&top, &lost].map(|value| self.resize(value, Type::I128, false));
                self.math(
                    "ldexp",
                    &[&self.int_to_float(&self.or(&top, &lost), to, false), &self.resize(&scale, Type::I32, false)],
                )
            }
        }
    }

    /// Out of range the result is poison. Real programs do it all the same, so it is what native code gives.
    fn float_to_int(&self, x: &Val, to: Type, signed: bool) -> Val {
        let (b, bits) = (&self.b, self.width(to));
        let signed_bits = bits + u32::from(!signed);
        let whole = match self.repr(x.ty) {
            Repr::Float(_) if signed_bits <= 32 => Val::new(Type::I32, self.truncate_float(I32, x.one())),
            Repr::Float(_) if signed_bits <= 64 => Val::new(Type::I64, self.truncate_float(I64, x.one())),
            Repr::Float(_) if bits == 64 => {
                let low = self.truncate_float(I64, x.one());
                let high =
                    self.truncate_float(I64, self.binary(BinaryOp::FSub, x, &self.float(x.ty, 2f32.powi(63))).one());
                Val::new(Type::I64, b.bor(low, b.band(high, b.shift(Opcode::Sshr, low, 63))))
            }
            _ if self.width(x.ty) == 16 => return self.float_to_int(&self.float_resize(x, Type::FLOAT), to, signed),
            _ if x.ty == Type::X86_FP80 && signed_bits <= 64 => {
                Val::new(Type::I64, self.call_helper("farjit.x87.to_integer", &x.parts, &[I64])[0])
            }
            _ if bits <= 128 => {
                let name = format!("__fix{}{}ti", if signed_bits <= 128 { "" } else { "uns" }, mode(x.ty));
                self.call_c(&name, &[x], Type::I128)
            }
            _ => self.unpack_float(x, to),
        };
        self.resize(&whole, to, signed)
    }

    /// Like `cvttsd2si`, which gives the lowest integer for whatever does not fit.
    fn truncate_float(&self, to: ir::Type, x: Value) -> Value {
        let b = &self.b;
        let limit = 2f32.powi(to.bits() as i32 - 1);
        let limit = b.like(x, if b.type_of(x) == F32 { limit.to_bits().into() } else { f64::from(limit).to_bits() });
        b.select(b.fcmp(FloatCC::LessThan, x, limit), b.fcvt_to_sint_sat(to, x), b.constant(to, 1 << (to.bits() - 1)))
    }

    /// Converts to an integer wider than 128 bits, from the fields of the `fp128` that equals `x`.
    fn unpack_float(&self, x: &Val, to: Type) -> Val {
        const FRACTION_BITS: u32 = 112;
        const BIAS: i64 = 16383;
        let quad = self.float_resize(x, Type::FP128);
        let (bits, int) = (self.resize(&self.magnitude_bits(&quad), to, false), |value| self.int(to, value));
        let significand =
            self.or(&self.and(&bits, &self.low_ones(to, FRACTION_BITS)), &self.single_bit(to, FRACTION_BITS));
        let exponent = self.sub(&self.lshr(&bits, &int(FRACTION_BITS.into())), &int(BIAS));
        let shift = self.sub(&exponent, &int(FRACTION_BITS.into()));
        let (up, down) = (self.shl(&significand, &shift), self.lshr(&significand, &self.negate(&shift)));
        let magnitude = self.select(&self.icmp_with(IntPredicate::Sge, &shift, 0), &up, &down);
        let magnitude = self.select(&self.icmp_with(IntPredicate::Slt, &exponent, 0), &int(0), &magnitude);
        self.negate_where(&self.resize(&self.sign_mask(&self.float_bits(&quad)), to, true), &magnitude)
    }
}
