//! Random straight-line operations: every one that the baseline tier covers.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::{AtomicRmwOp, Endianness, InstBuilder, MemFlagsData, Opcode, Value};

use crate::generator::Generator;

pub const INTEGERS: [Type; 4] = [I8, I16, I32, I64];
const FLOATS: [Type; 4] = [F32, F64, F32X4, F64X2];
const INTEGER_VECTORS: [Type; 4] = [I8X16, I16X8, I32X4, I64X2];
const VECTORS: [Type; 6] = [I8X16, I16X8, I32X4, I64X2, F32X4, F64X2];
pub const ALL_TYPES: [Type; 12] = [I8, I16, I32, I64, F32, F64, I8X16, I16X8, I32X4, I64X2, F32X4, F64X2];

use Opcode::*;

/// Operations whose result has the type of their operands, with the types that Cranelift has them for.
const UNARY: &[(&[Opcode], &[Type])] = &[
    (&[Ineg, Iabs, Bnot, Clz, Ctz, Popcnt, Bitrev], &INTEGERS),
    (&[Bswap], &[I16, I32, I64]),
    (&[Ineg, Iabs, Bnot], &INTEGER_VECTORS),
    (&[Popcnt], &[I8X16]),
    (&[Fneg, Fabs, Sqrt, Ceil, Floor, Trunc, Nearest], &FLOATS),
];
const BINARY: &[(&[Opcode], &[Type])] = &[
    (&[Iadd, Isub, Imul, Band, Bor, Bxor], &INTEGERS),
    (&[Iadd, Isub, Umin, Umax, Smin, Smax, Umulhi, Smulhi], &INTEGERS),
    (&[UaddOverflow, SaddOverflow, UsubOverflow, SsubOverflow, UmulOverflow, SmulOverflow], &INTEGERS),
    (&[Iadd, Isub, Band, Bor, Bxor, Umin, Umax, Smin, Smax], &INTEGER_VECTORS),
    (&[Imul], &[I16X8, I32X4, I64X2]),
    (&[UaddSat, SaddSat, UsubSat, SsubSat, AvgRound], &[I8X16, I16X8]),
    (&[Snarrow, Unarrow, IaddPairwise], &[I16X8, I32X4]),
    (&[Swizzle, X86Pshufb, X86Pmaddubsw], &[I8X16]),
    (&[X86Pmulhrsw], &[I16X8]),
    (&[Fadd, Fsub, Fmul, Fdiv, Fmin, Fmax], &FLOATS),
    (&[Fcopysign], &[F32, F64]),
];
/// Each has an operand type and a controlling type.
const CONVERSIONS: &[(&[Opcode], &[Type], &[Type])] = &[
    (&[Uextend, Sextend], &[I8], &[I16, I32, I64]),
    (&[Uextend, Sextend], &[I8, I16, I32], &[I64]),
    (&[Ireduce], &[I64], &[I8, I16, I32]),
    (&[Bmask], &INTEGERS, &INTEGERS),
    (&[FcvtFromSint, FcvtFromUint], &INTEGERS, &[F32, F64]),
    (&[FcvtFromSint, FcvtFromUint], &[I32X4], &[F32X4]),
    (&[FcvtToSintSat, FcvtToUintSat], &[F32, F64], &[I32, I64]),
    (&[FcvtToSintSat, FcvtToUintSat, X86Cvtt2dq], &[F32X4], &[I32X4]),
    (&[Fpromote], &[F32], &[F64]),
    (&[Fdemote], &[F64], &[F32]),
    (&[FvpromoteLow], &[F32X4], &[INVALID]),
    (&[Fvdemote], &[F64X2], &[INVALID]),
    (&[VanyTrue, VallTrue], &INTEGER_VECTORS, &[INVALID]),
    (&[VhighBits], &INTEGER_VECTORS, &[I16, I32]),
    (&[SwidenLow, SwidenHigh, UwidenLow, UwidenHigh], &[I8X16, I16X8, I32X4], &[INVALID]),
];

const EDGE_FLOATS: [f64; 12] =
    [0.0, 1.0, 0.5, 2.5, 1e30, 2147483648.0, 4294967296.0, 4294967295.0, 9.3e18, 1.9e19, f64::INFINITY, f64::NAN];

impl Generator<'_> {
    pub fn constant(&mut self, ty: Type) -> Value {
        if ty.is_vector() {
            let lanes: Vec<_> = (0..ty.lane_count()).map(|_| self.bits(ty.lane_type()).to_le_bytes()).collect();
            let bytes: Vec<u8> =
                lanes.iter().flat_map(|lane| &lane[..ty.lane_type().bytes() as usize]).copied().collect();
            let constant = self.code.clif.function.dfg.constants.insert(bytes.into());
            return self.code.at_end().ins().vconst(ty, constant);
        }
        let bits = self.bits(ty);
        match ty {
            F32 => self.code.at_end().ins().f32const(f32::from_bits(bits as u32)),
            F64 => self.code.at_end().ins().f64const(f64::from_bits(bits)),
            _ => self.code.integer(ty, bits),
        }
    }

    fn bits(&mut self, ty: Type) -> u64 {
        if ty.is_float() {
            let size = if self.random.bool() { self.choose(&EDGE_FLOATS) } else { self.random.f64() * 1000.0 };
            let number = if self.random.bool() || size.is_nan() { size } else { -size };
            return if ty == F32 { (number as f32).to_bits().into() } else { number.to_bits() };
        }
        match self.random.u8(..4) {
            0 => self.random.i64(-2..40) as u64,
            1 => (1u64 << (ty.bits() - 1)).wrapping_sub(self.random.u64(..2)),
            _ => self.random.u64(..) >> self.random.u8(..48),
        }
    }

    pub fn operation(&mut self) {
        let results = match self.random.u8(..24) {
            0..=2 => {
                let (opcodes, types) = self.choose(UNARY);
                self.convert(opcodes, types, &[INVALID])
            }
            3..=8 => self.binary(),
            9..=12 => {
                let (opcodes, types, controls) = self.choose(CONVERSIONS);
                self.convert(opcodes, types, controls)
            }
            13..=14 => vec![self.shift()],
            15 => vec![self.division()],
            16 => vec![self.comparison()],
            17..=18 => vec![self.selection()],
            19..=20 => vec![self.lanes()],
            21 => vec![self.atomic()],
            _ => vec![self.memory_access()],
        };
        for result in results {
            let result = self.without_nan(result);
            self.offer(result);
        }
    }

    /// The tiers may give different NaNs, so those that operations make are replaced.
    fn without_nan(&mut self, value: Value) -> Value {
        let ty = self.code.ty(value);
        if !ty.lane_type().is_float() {
            return value;
        }
        let replacement = self.constant(ty);
        let is_nan = self.code.at_end().ins().fcmp(FloatCC::Unordered, value, value);
        if !ty.is_vector() {
            return self.code.at_end().ins().select(is_nan, replacement, value);
        }
        let mask = self.bitcast(ty, is_nan);
        self.code.at_end().ins().bitselect(mask, replacement, value)
    }

    pub fn bitcast(&mut self, ty: Type, value: Value) -> Value {
        self.code.at_end().ins().bitcast(ty, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    fn any_of(&mut self, types: &[Type]) -> (Type, Value) {
        let ty = self.choose(types);
        (ty, self.value(ty))
    }

    fn convert(&mut self, opcodes: &[Opcode], types: &[Type], controls: &[Type]) -> Vec<Value> {
        let (opcode, (ty, operand), control) = (self.choose(opcodes), self.any_of(types), self.choose(controls));
        let inst = self.code.at_end().ins().Unary(opcode, if control == INVALID { ty } else { control }, operand).0;
        self.code.results(inst)
    }

    fn binary(&mut self) -> Vec<Value> {
        let (opcodes, types) = self.choose(BINARY);
        let (opcode, (ty, left)) = (self.choose(opcodes), self.any_of(types));
        let right = self.value(ty);
        let inst = self.code.at_end().ins().Binary(opcode, ty, left, right).0;
        self.code.results(inst)
    }

    fn binary_on(&mut self, opcode: Opcode, left: Value, right: Value) -> Value {
        let ty = self.code.ty(left);
        let inst = self.code.at_end().ins().Binary(opcode, ty, left, right).0;
        self.code.results(inst)[0]
    }

    fn shift(&mut self) -> Value {
        let opcode = self.choose(&[Ishl, Ushr, Sshr, Rotl, Rotr]);
        let is_scalar = matches!(opcode, Rotl | Rotr) || self.random.bool();
        let (value, count) =
            (self.any_of(if is_scalar { &INTEGERS } else { &INTEGER_VECTORS }).1, self.any_of(&INTEGERS).1);
        self.binary_on(opcode, value, count)
    }

    fn division(&mut self) -> Value {
        let (opcode, (ty, dividend)) = (self.choose(&[Udiv, Urem, Sdiv, Srem]), self.any_of(&INTEGERS));
        let (any, one, not_two) = (self.value(ty), self.code.integer(ty, 1), self.code.integer(ty, !2));
        let nonzero = self.binary_on(Bor, any, one);
        let divisor = if opcode == Sdiv { self.binary_on(Band, nonzero, not_two) } else { nonzero };
        self.binary_on(opcode, dividend, divisor)
    }

    fn compare(&mut self, types: &[Type]) -> Value {
        let (ty, left) = self.any_of(types);
        let right = self.value(ty);
        if ty.lane_type().is_int() {
            let condition = self.choose(IntCC::all());
            return self.code.at_end().ins().icmp(condition, left, right);
        }
        let condition = match self.choose(FloatCC::all()) {
            FloatCC::OrderedNotEqual | FloatCC::UnorderedOrEqual if ty.is_vector() => FloatCC::Equal,
            condition => condition,
        };
        self.code.at_end().ins().fcmp(condition, left, right)
    }

    fn comparison(&mut self) -> Value {
        self.compare(&ALL_TYPES)
    }

    /// Something to branch on, which may be some way back.
    pub fn condition(&mut self) -> Value {
        let condition = if self.random.u8(..4) == 0 { self.any_of(&INTEGERS).1 } else { self.compare(&ALL_TYPES[..6]) };
        if self.random.u8(..4) == 0 {
            self.operation();
        }
        condition
    }

    fn selection(&mut self) -> Value {
        let (ty, first) = self.any_of(&ALL_TYPES);
        let second = self.value(ty);
        if self.random.u8(..3) > 0 {
            let condition = self.condition();
            return self.code.at_end().ins().select(condition, first, second);
        }
        let third = self.value(ty);
        match ty.lane_type().is_float() {
            true => self.code.at_end().ins().fma(first, second, third),
            false => self.code.at_end().ins().bitselect(first, second, third),
        }
    }

    fn lanes(&mut self) -> Value {
        let (ty, vector) = self.any_of(&VECTORS);
        let (scalar, index) = (self.value(ty.lane_type()), self.random.u8(..ty.lane_count() as u8));
        match self.random.u8(..7) {
            0 => self.code.at_end().ins().splat(ty, scalar),
            1 => self.code.at_end().ins().insertlane(vector, scalar, index),
            2 => self.code.at_end().ins().extractlane(vector, index),
            3 if ty.lane_bits() > 16 => {
                // Cranelift leaves the other lanes as they happen to be.
                let vector = self.code.at_end().ins().scalar_to_vector(ty, scalar);
                self.code.at_end().ins().extractlane(vector, 0)
            }
            4 => {
                let (first, second) = (self.bitcast(I8X16, vector), self.value(I8X16));
                let selectors: Vec<u8> = (0..16).map(|_| self.random.u8(..32)).collect();
                let selectors = self.code.clif.function.dfg.immediates.push(selectors.into());
                self.code.at_end().ins().shuffle(first, second, selectors)
            }
            5 => {
                let (from, to) = self.choose(&[(I32, F32), (F32, I32), (I64, F64), (F64, I64)]);
                let value = self.value(from);
                self.bitcast(to, value)
            }
            _ => {
                let to = self.choose(&VECTORS);
                self.bitcast(to, vector)
            }
        }
    }

    fn atomic(&mut self) -> Value {
        let ((ty, operand), address, flags) = (self.any_of(&INTEGERS), self.scratch_address(), MemFlagsData::trusted());
        match self.random.u8(..4) {
            0 => {
                self.code.at_end().ins().atomic_store(flags, operand, address);
                self.code.at_end().ins().fence();
                self.code.at_end().ins().atomic_load(I64, flags, address)
            }
            1 => {
                let expected = if self.random.bool() {
                    self.value(ty)
                } else {
                    self.code.at_end().ins().load(ty, flags, address, 0)
                };
                self.code.at_end().ins().atomic_cas(flags, address, expected, operand)
            }
            _ => {
                let op = self.choose(AtomicRmwOp::all());
                self.code.at_end().ins().atomic_rmw(ty, flags, op, address, operand)
            }
        }
    }

    fn memory_access(&mut self) -> Value {
        let flags = MemFlagsData::new();
        let ((_, stored), address, offset) = (self.any_of(&ALL_TYPES), self.scratch_address(), self.random.i32(0..16));
        self.code.at_end().ins().store(flags, stored, address, offset);
        let (ty, address, offset) = (self.choose(&ALL_TYPES), self.scratch_address(), self.random.i32(0..16));
        if self.random.bool() {
            return self.code.at_end().ins().load(ty, flags, address, offset);
        }
        let wide = self.value(I64);
        match self.random.u8(..3) {
            0 => self.code.at_end().ins().istore8(flags, wide, address, 1),
            1 => self.code.at_end().ins().istore16(flags, wide, address, 1),
            _ => self.code.at_end().ins().istore32(flags, wide, address, 1),
        };
        match self.random.u8(..6) {
            0 => self.code.at_end().ins().uload8(I32, flags, address, offset),
            1 => self.code.at_end().ins().sload8(I64, flags, address, offset),
            2 => self.code.at_end().ins().uload16(I64, flags, address, offset),
            3 => self.code.at_end().ins().sload16(I32, flags, address, offset),
            4 => self.code.at_end().ins().uload32(flags, address, offset),
            _ => self.code.at_end().ins().sload32(flags, address, offset),
        }
    }
}
