//! Operations on floats, alone or in vectors, and conversions between floats and integers.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{Opcode, Value, types};
use farjit_protocol::CpuFeatures;

use super::liveness::Shape;
use super::registers::XMM_SCRATCH;
use super::vector::repeat;
use super::{Declined, Emitted, Emitter};
use crate::x86::*;

const SQRT: u8 = 0x51;
const ADD: u8 = 0x58;
const MUL: u8 = 0x59;
const CHANGE_PRECISION: u8 = 0x5a;
const SUB: u8 = 0x5c;
const MIN: u8 = 0x5d;
const DIV: u8 = 0x5e;
const MAX: u8 = 0x5f;
const COMPARE: u8 = 0xc2;
const FROM_INTEGER: u8 = 0x2a;
const TRUNCATE_TO_INTEGER: u8 = 0x2c;
const VFMADD213: u8 = 0xa8;

/// Which of the four forms of an SSE instruction a value needs.
#[derive(Clone, Copy)]
struct Format {
    lane: Size,
    packed: bool,
}

impl Format {
    fn op(self, opcode: u8) -> Op {
        let prefix = match (self.packed, self.is_double()) {
            (false, false) => 0xf3,
            (false, true) => 0xf2,
            (true, false) => 0,
            (true, true) => 0x66,
        };
        Op::map_0f(prefix, opcode)
    }

    fn is_double(self) -> bool {
        self.lane == Size::Qword
    }

    fn scalar(self) -> Self {
        Self { packed: false, ..self }
    }

    /// `ucomiss` or `ucomisd`.
    fn compare_to_flags(self) -> Op {
        Op::map_0f(if self.is_double() { 0x66 } else { 0 }, 0x2e)
    }

    fn sign_bits(self) -> u128 {
        repeat(self.lane, 1 << (self.lane.bits() - 1))
    }
}

impl Emitter<'_> {
    fn format(&self, value: Value) -> Format {
        let ty = self.dfg.value_type(value);
        Format { lane: if ty.lane_type() == types::F64 { Size::Qword } else { Size::Dword }, packed: ty.is_vector() }
    }

    pub fn float_constant(&mut self, result: Value, bits: u64) {
        let reg = self.fresh(Shape::F64);
        self.asm.mov_imm(R11, bits as i64);
        self.asm.op(TO_XMM.sized(Size::Qword), reg, R11);
        self.define(result, reg);
    }

    pub fn float_unary(&mut self, opcode: Opcode, result: Value, argument: Value) -> Emitted {
        let reg = match opcode {
            Opcode::FcvtFromSint | Opcode::FcvtFromUint => self.convert_from_integer(opcode, result, argument),
            Opcode::FcvtToSintSat | Opcode::FcvtToUintSat => self.convert_to_integer(opcode, result, argument)?,
            _ => self.change_in_place(opcode, argument)?,
        };
        self.define(result, reg);
        Ok(())
    }

    fn change_in_place(&mut self, opcode: Opcode, argument: Value) -> Result<Reg, Declined> {
        let (format, reg) = (self.format(argument), self.take(argument));
        match opcode {
            Opcode::Bnot => self.op_constant(XORPS, reg, u128::MAX),
            Opcode::Fneg => self.op_constant(XORPS, reg, format.sign_bits()),
            Opcode::Fabs => self.op_constant(ANDPS, reg, !format.sign_bits()),
            Opcode::Sqrt => self.asm.op(format.op(SQRT), reg, reg),
            Opcode::Fpromote | Opcode::Fdemote | Opcode::FvpromoteLow | Opcode::Fvdemote => {
                self.asm.op(format.op(CHANGE_PRECISION), reg, reg);
            }
            _ => {
                let modes = [Opcode::Nearest, Opcode::Floor, Opcode::Ceil, Opcode::Trunc];
                let mode = modes.iter().position(|&mode| mode == opcode).ok_or(Declined)?;
                self.require(CpuFeatures::SSE41)?;
                let round = Op::map_3a(8 + 2 * u8::from(!format.packed) + u8::from(format.is_double()));
                self.asm.op_imm8(round, reg, reg, mode as u8);
            }
        }
        Ok(reg)
    }

    pub fn float_binary(&mut self, opcode: Opcode, result: Value, [left, right]: [Value; 2]) -> Emitted {
        let (format, reg, other) = (self.format(left), self.take(left), self.reg(right));
        match opcode {
            Opcode::Fadd => self.asm.op(format.op(ADD), reg, other),
            Opcode::Fsub => self.asm.op(format.op(SUB), reg, other),
            Opcode::Fmul => self.asm.op(format.op(MUL), reg, other),
            Opcode::Fdiv => self.asm.op(format.op(DIV), reg, other),
            Opcode::Band => self.asm.op(ANDPS, reg, other),
            Opcode::Bor => self.asm.op(ORPS, reg, other),
            Opcode::Bxor => self.asm.op(XORPS, reg, other),
            Opcode::Fcopysign => {
                self.op_constant(MOVAPS, XMM_SCRATCH, !format.sign_bits());
                self.blend(reg, XMM_SCRATCH, other);
            }
            Opcode::Fmin | Opcode::Fmax if format.packed => {
                self.by_lane(format.lane, reg, other, |this, lane, other| {
                    this.asm.op(TO_XMM.sized(format.lane), reg, lane);
                    this.asm.op(TO_XMM.sized(format.lane), XMM_SCRATCH, other);
                    this.extreme(opcode, format.scalar(), reg, XMM_SCRATCH);
                    this.asm.op(FROM_XMM.sized(format.lane), reg, lane);
                })
            }
            Opcode::Fmin | Opcode::Fmax => self.extreme(opcode, format, reg, other),
            _ => return Err(Declined),
        }
        self.define(result, reg);
        Ok(())
    }

    /// Unlike the instructions, CLIF's minimum and maximum keep a NaN and order the two zeros.
    fn extreme(&mut self, opcode: Opcode, format: Format, reg: Reg, other: Reg) {
        let (of_unequal, of_equal) = if opcode == Opcode::Fmin { (MIN, ORPS) } else { (MAX, ANDPS) };
        self.asm.op(format.compare_to_flags(), reg, other);
        let unequal = self.asm.skip_if(!Cc::EQUAL);
        let unordered = self.asm.skip_if(Cc::PARITY);
        self.asm.op(of_equal, reg, other);
        let equal_done = self.asm.skip();
        self.asm.land(unordered);
        self.asm.op(format.op(ADD), reg, other);
        let unordered_done = self.asm.skip();
        self.asm.land(unequal);
        self.asm.op(format.op(of_unequal), reg, other);
        self.asm.land(equal_done);
        self.asm.land(unordered_done);
    }

    pub fn fused_multiply_add(&mut self, result: Value, [left, right, addend]: [Value; 3]) -> Emitted {
        self.require(CpuFeatures::AVX | CpuFeatures::FMA)?;
        let (format, operands) = (self.format(left), [self.take(left), self.reg(right), self.reg(addend)]);
        self.asm.vex_38(VFMADD213 + u8::from(!format.packed), format.is_double(), operands);
        self.define(result, operands[0]);
        Ok(())
    }

    pub fn compare_floats(&mut self, condition: FloatCC, [left, right]: [Value; 2]) -> Cc {
        let format = self.format(left);
        // An unordered pair sets the flags of "equal", "below" and "parity" at once.
        let (swap, cc) = match condition {
            FloatCC::Equal | FloatCC::NotEqual => {
                let other = self.rm(right);
                self.copy_value(XMM_SCRATCH, left);
                self.asm.op_imm8(format.op(COMPARE), XMM_SCRATCH, other, 0);
                self.asm.op(FROM_XMM, XMM_SCRATCH, R11);
                self.asm.test(Size::Dword, R11);
                return if condition == FloatCC::Equal { !Cc::EQUAL } else { Cc::EQUAL };
            }
            FloatCC::Ordered => (false, !Cc::PARITY),
            FloatCC::Unordered => (false, Cc::PARITY),
            FloatCC::OrderedNotEqual => (false, !Cc::EQUAL),
            FloatCC::UnorderedOrEqual => (false, Cc::EQUAL),
            FloatCC::GreaterThan => (false, Cc::ABOVE),
            FloatCC::GreaterThanOrEqual => (false, !Cc::BELOW),
            FloatCC::LessThan => (true, Cc::ABOVE),
            FloatCC::LessThanOrEqual => (true, !Cc::BELOW),
            FloatCC::UnorderedOrLessThan => (false, Cc::BELOW),
            FloatCC::UnorderedOrLessThanOrEqual => (false, !Cc::ABOVE),
            FloatCC::UnorderedOrGreaterThan => (true, Cc::BELOW),
            FloatCC::UnorderedOrGreaterThanOrEqual => (true, !Cc::ABOVE),
        };
        let (left, right) = if swap { (right, left) } else { (left, right) };
        let (reg, other) = (self.reg(left), self.rm(right));
        self.asm.op(format.compare_to_flags(), reg, other);
        cc
    }

    pub fn compare_float_lanes(&mut self, condition: FloatCC, result: Value, [left, right]: [Value; 2]) -> Emitted {
        let (swap, predicate) = match condition {
            FloatCC::Equal => (false, 0),
            FloatCC::LessThan => (false, 1),
            FloatCC::LessThanOrEqual => (false, 2),
            FloatCC::Unordered => (false, 3),
            FloatCC::NotEqual => (false, 4),
            FloatCC::UnorderedOrGreaterThanOrEqual => (false, 5),
            FloatCC::UnorderedOrGreaterThan => (false, 6),
            FloatCC::Ordered => (false, 7),
            FloatCC::GreaterThan => (true, 1),
            FloatCC::GreaterThanOrEqual => (true, 2),
            FloatCC::UnorderedOrLessThanOrEqual => (true, 5),
            FloatCC::UnorderedOrLessThan => (true, 6),
            FloatCC::OrderedNotEqual | FloatCC::UnorderedOrEqual => return Err(Declined),
        };
        let (left, right) = if swap { (right, left) } else { (left, right) };
        let (reg, other) = (self.take(left), self.rm(right));
        self.asm.op_imm8(self.format(left).op(COMPARE), reg, other, predicate);
        self.define(result, reg);
        Ok(())
    }

    fn convert_from_integer(&mut self, opcode: Opcode, result: Value, argument: Value) -> Reg {
        let (signed, format) = (opcode == Opcode::FcvtFromSint, self.format(result));
        if !format.packed {
            let (source, reg) = (self.rm(argument), self.fresh(Shape::F64));
            self.integer_to_float(signed, self.size(argument), format, reg, source);
            return reg;
        }
        let reg = self.take(argument);
        self.by_lane(format.lane, reg, reg, |this, lane, _| {
            this.integer_to_float(signed, format.lane, format.scalar(), reg, lane.into());
            this.asm.op(FROM_XMM.sized(format.lane), reg, lane);
        });
        reg
    }

    fn integer_to_float(&mut self, signed: bool, size: Size, format: Format, to: Reg, from: Rm) {
        let convert = format.op(FROM_INTEGER).sized(Size::Qword);
        self.asm.extend(signed, size, R11, from);
        self.asm.op(XORPS, to, to);
        self.asm.op(convert, to, R11);
        if !signed && size == Size::Qword {
            self.asm.test(size, R11);
            let fits = self.asm.skip_if(!Cc::SIGN);
            // Halving keeps the lost bit in the lowest place, so that the number rounds the same way.
            self.asm.mov(RCX, R11);
            self.asm.shift_imm(Shift::Right, size, R11, 1);
            self.asm.alu_imm(Alu::And, Size::Dword, RCX, 1);
            self.asm.alu(Alu::Or, size, R11, RCX);
            self.asm.op(convert, to, R11);
            self.asm.op(format.op(ADD), to, to);
            self.asm.land(fits);
        }
    }

    fn convert_to_integer(&mut self, opcode: Opcode, result: Value, argument: Value) -> Result<Reg, Declined> {
        let convert = if opcode == Opcode::FcvtToSintSat { Self::float_to_signed } else { Self::float_to_unsigned };
        let format = self.format(argument);
        if format.packed {
            let reg = self.take(argument);
            self.by_lane(format.lane, reg, reg, |this, lane, _| {
                this.asm.op(TO_XMM.sized(format.lane), reg, lane);
                convert(this, format.scalar(), format.lane, RCX, reg);
                this.asm.op(STORE.sized(format.lane), RCX, lane);
            });
            return Ok(reg);
        }
        let size @ (Size::Dword | Size::Qword) = self.size(result) else { return Err(Declined) };
        let (source, reg) = (self.reg(argument), self.fresh(Shape::Int(size)));
        convert(self, format, size, reg, source);
        Ok(reg)
    }

    fn compare_with_zero(&mut self, format: Format, reg: Reg) {
        self.asm.op(XORPS, XMM_SCRATCH, XMM_SCRATCH);
        self.asm.op(format.compare_to_flags(), reg, XMM_SCRATCH);
    }

    fn float_to_signed(&mut self, format: Format, size: Size, to: Reg, from: Reg) {
        // The instruction gives the least integer for whatever is out of range, and only that overflows here.
        self.asm.op(format.op(TRUNCATE_TO_INTEGER).sized(size), to, from);
        self.asm.alu_imm(Alu::Cmp, size, to, 1);
        let in_range = self.asm.skip_if(!Cc::OVERFLOW);
        self.compare_with_zero(format, from);
        self.asm.op(LEA, R11, to.at(-1));
        self.asm.cmov(Cc::ABOVE, to, R11);
        self.asm.mov_imm(R11, 0);
        self.asm.cmov(Cc::PARITY, to, R11);
        self.asm.land(in_range);
    }

    fn float_to_unsigned(&mut self, format: Format, size: Size, to: Reg, from: Reg) {
        let convert = format.op(TRUNCATE_TO_INTEGER).sized(Size::Qword);
        self.asm.op(convert, to, from);
        self.asm.mov(R11, to);
        self.asm.shift_imm(Shift::Right, Size::Qword, R11, size.bits().min(63));
        let in_range = self.asm.skip_if(Cc::EQUAL);
        self.compare_with_zero(format, from);
        self.asm.mov_imm(to, 0);
        let not_positive = self.asm.skip_if(!Cc::ABOVE);
        if size == Size::Qword {
            // Converts the excess over 2^63, whose top bit is set only if that too is out of range.
            self.asm.mov_imm(R11, i64::MIN);
            self.asm.op(format.op(FROM_INTEGER).sized(size), XMM_SCRATCH, R11);
            self.asm.op(format.op(ADD), XMM_SCRATCH, from);
            self.asm.op(convert, to, XMM_SCRATCH);
            self.asm.alu(Alu::Add, size, to, R11);
            self.asm.mov_imm(R11, -1);
            self.asm.cmov(Cc::BELOW, to, R11);
        } else {
            self.asm.mov_imm(to, -1);
        }
        self.asm.land(in_range);
        self.asm.land(not_positive);
    }
}
