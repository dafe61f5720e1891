//! Operations on scalar integers.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Opcode, Value};
use farjit_protocol::CpuFeatures;

use super::liveness::{Home, Step};
use super::{Declined, Emitted, Emitter};
use crate::x86::*;

const BSF: Op = Op::map_0f(0, 0xbc).sized(Size::Qword);
const BSR: Op = Op::map_0f(0, 0xbd).sized(Size::Qword);
pub const POPCNT: Op = Op::map_0f(0xf3, 0xb8).sized(Size::Qword);

impl Emitter<'_> {
    /// Constants that fit in an instruction need no code.
    pub fn wide_constant(&mut self, result: Value, bits: i64) {
        let reg = self.fresh(self.shape(result));
        self.asm.mov_imm(reg, bits);
        self.define(result, reg);
    }

    pub fn integer_unary(&mut self, opcode: Opcode, size: Size, result: Value, argument: Value) -> Emitted {
        let reg = match opcode {
            Opcode::Uextend | Opcode::Sextend => self.extended(opcode == Opcode::Sextend, result, argument),
            Opcode::Ireduce => self.take(argument),
            Opcode::Ineg | Opcode::Bnot => {
                let reg = self.take(argument);
                self.asm.unary(if opcode == Opcode::Ineg { Unary::Neg } else { Unary::Not }, size.widened(), reg);
                reg
            }
            Opcode::Iabs => {
                let reg = self.take(argument);
                self.asm.mov(R11, reg);
                self.asm.unary(Unary::Neg, size, reg);
                self.asm.cmov(Cc::SIGN, reg, R11);
                reg
            }
            Opcode::Bmask => {
                let reg = self.take(argument);
                self.asm.unary(Unary::Neg, size, reg);
                self.asm.alu(Alu::SubWithBorrow, Size::Qword, reg, reg);
                reg
            }
            Opcode::Bswap => {
                let reg = self.take(argument);
                self.reverse_bytes(size, reg);
                reg
            }
            Opcode::Bitrev => self.reverse_bits(size, argument),
            Opcode::Popcnt => {
                self.require(CpuFeatures::POPCNT)?;
                let reg = self.extended(false, result, argument);
                self.asm.op(POPCNT, reg, reg);
                reg
            }
            Opcode::Ctz => self.scan_bits(BSF, size.bits().into(), result, argument),
            Opcode::Clz => {
                let reg = self.scan_bits(BSR, -1, result, argument);
                self.asm.unary(Unary::Neg, Size::Qword, reg);
                self.asm.alu_imm(Alu::Add, Size::Qword, reg, i32::from(size.bits()) - 1);
                reg
            }
            _ => return Err(Declined),
        };
        self.define(result, reg);
        Ok(())
    }

    fn extended(&mut self, signed: bool, result: Value, argument: Value) -> Reg {
        let (source, reg) = (self.rm(argument), self.result_register(result, argument));
        self.asm.extend(signed, self.size(argument), reg, source);
        reg
    }

    fn scan_bits(&mut self, op: Op, if_zero: i64, result: Value, argument: Value) -> Reg {
        let reg = self.extended(false, result, argument);
        self.asm.mov_imm(R11, if_zero);
        self.asm.op(op, reg, reg);
        self.asm.cmov(Cc::EQUAL, reg, R11);
        reg
    }

    fn reverse_bytes(&mut self, size: Size, reg: Reg) {
        match size {
            Size::Byte => {}
            Size::Word => self.asm.shift_imm(Shift::RotateLeft, size, reg, 8),
            _ => self.asm.bswap(size, reg),
        }
    }

    fn reverse_bits(&mut self, size: Size, argument: Value) -> Reg {
        let reg = self.take(argument);
        self.reverse_bytes(size, reg);
        for (distance, low_halves) in [(4, 0x0f), (2, 0x33), (1, 0x55)] {
            self.asm.mov(R11, reg);
            self.asm.shift_imm(Shift::Right, Size::Qword, reg, distance);
            self.asm.shift_imm(Shift::Left, Size::Qword, R11, distance);
            self.asm.mov_imm(RCX, i64::from_le_bytes([low_halves; 8]));
            self.blend(reg, RCX, R11);
        }
        reg
    }

    pub fn integer_binary(&mut self, opcode: Opcode, size: Size, step: &Step, operands: [Value; 2]) -> Emitted {
        let result = step.result;
        let reg = match opcode {
            Opcode::Iadd => {
                self.add(size, result, operands);
                return Ok(());
            }
            Opcode::Isub => self.arithmetic(Alu::Sub, size.widened(), operands),
            Opcode::Band => self.arithmetic(Alu::And, size.widened(), self.best_order(operands)),
            Opcode::Bor => self.arithmetic(Alu::Or, size.widened(), self.best_order(operands)),
            Opcode::Bxor => self.arithmetic(Alu::Xor, size.widened(), self.best_order(operands)),
            Opcode::Imul => self.multiply(size.widened(), result, self.best_order(operands)),
            Opcode::Ishl => self.shift(Shift::Left, size, operands),
            Opcode::Ushr => self.shift(Shift::Right, size, operands),
            Opcode::Sshr => self.shift(Shift::SignedRight, size, operands),
            Opcode::Rotl => self.shift(Shift::RotateLeft, size, operands),
            Opcode::Rotr => self.shift(Shift::RotateRight, size, operands),
            Opcode::Umin => self.choose(Cc::ABOVE, size, operands),
            Opcode::Umax => self.choose(Cc::BELOW, size, operands),
            Opcode::Smin => self.choose(Cc::GREATER, size, operands),
            Opcode::Smax => self.choose(Cc::LESS, size, operands),
            Opcode::Udiv | Opcode::Urem | Opcode::Sdiv | Opcode::Srem => self.divide(opcode, size, operands),
            Opcode::Umulhi | Opcode::Smulhi => {
                self.multiply_in_full(opcode == Opcode::Smulhi, size, operands);
                if size == Size::Byte {
                    self.asm.shift_imm(Shift::Right, Size::Dword, RAX, 8);
                }
                if size == Size::Byte { RAX } else { RDX }
            }
            _ => return self.with_overflow(opcode, size, self.dfg.inst_results(step.inst), operands),
        };
        self.define(result, reg);
        Ok(())
    }

    fn with_overflow(&mut self, opcode: Opcode, size: Size, results: &[Value], operands: [Value; 2]) -> Emitted {
        let (reg, overflowed) = match opcode {
            Opcode::UaddOverflow => (self.arithmetic(Alu::Add, size, operands), Cc::BELOW),
            Opcode::SaddOverflow => (self.arithmetic(Alu::Add, size, operands), Cc::OVERFLOW),
            Opcode::UsubOverflow => (self.arithmetic(Alu::Sub, size, operands), Cc::BELOW),
            Opcode::SsubOverflow => (self.arithmetic(Alu::Sub, size, operands), Cc::OVERFLOW),
            Opcode::UmulOverflow | Opcode::SmulOverflow => {
                self.multiply_in_full(opcode == Opcode::SmulOverflow, size, operands);
                (RAX, Cc::OVERFLOW)
            }
            _ => return Err(Declined),
        };
        self.define(results[0], reg);
        self.define_flag(results[1], overflowed);
        Ok(())
    }

    /// Orders the operands of a commutative operation, which overwrites the first and may have a constant second.
    #[inline]
    fn best_order(&self, [left, right]: [Value; 2]) -> [Value; 2] {
        if self.constant(left).is_some() || self.dies_in_register(right) { [right, left] } else { [left, right] }
    }

    fn add(&mut self, size: Size, result: Value, operands: [Value; 2]) {
        let operands @ [left, right] = self.best_order(operands);
        let reg = match (self.constant(right), *self.state(left)) {
            (Some(number), state)
                if let Home::FrameAddress(offset) = state.home
                    && let Some(sum) = offset.checked_add(number) =>
            {
                self.state(result).home = Home::FrameAddress(sum);
                return;
            }
            (Some(number), state) if state.uses > 1 => {
                let (base, reg) = (self.reg(left), self.fresh(state.shape));
                self.asm.op(LEA, reg, base.at(number));
                reg
            }
            _ => self.arithmetic(Alu::Add, size.widened(), operands),
        };
        self.define(result, reg);
    }

    fn arithmetic(&mut self, alu: Alu, size: Size, [left, right]: [Value; 2]) -> Reg {
        let reg = self.take(left);
        if let Some(number) = self.constant(right) {
            self.asm.alu_imm(alu, size, reg, number);
        } else {
            let operand = self.rm(right);
            self.asm.alu(alu, size, reg, operand);
        }
        reg
    }

    fn multiply(&mut self, size: Size, result: Value, [left, right]: [Value; 2]) -> Reg {
        if let Some(number) = self.constant(right) {
            let (source, reg) = (self.rm(left), self.result_register(result, left));
            self.asm.imul_imm(size, reg, source, number);
            return reg;
        }
        let (reg, operand) = (self.take(left), self.rm(right));
        self.asm.op(IMUL.sized(size), reg, operand);
        reg
    }

    fn multiply_in_full(&mut self, signed: bool, size: Size, [left, right]: [Value; 2]) {
        self.vacate_rax_and_rdx();
        let operand = self.rm(right);
        self.copy_value(RAX, left);
        self.asm.unary(if signed { Unary::SignedMul } else { Unary::Mul }, size, operand);
    }

    fn divide(&mut self, opcode: Opcode, size: Size, [dividend, divisor]: [Value; 2]) -> Reg {
        let signed = matches!(opcode, Opcode::Sdiv | Opcode::Srem);
        self.vacate_rax_and_rdx();
        for (reg, value) in [(RAX, dividend), (R11, divisor)] {
            self.copy_value(reg, value);
            if size < Size::Dword {
                self.asm.extend(signed, size, reg, reg);
            }
        }
        let size = size.widened();
        if opcode == Opcode::Srem && self.constant(divisor).is_none_or(|number| number == -1) {
            // CLIF's remainder never overflows, and is the same for 1 as for -1.
            self.asm.mov_imm(RDX, 1);
            self.asm.alu_imm(Alu::Cmp, size, R11, -1);
            self.asm.cmov(Cc::EQUAL, R11, RDX);
        }
        if signed {
            self.asm.mov(RDX, RAX);
            self.asm.shift_imm(Shift::SignedRight, size, RDX, size.bits() - 1);
        } else {
            self.asm.alu(Alu::Xor, Size::Dword, RDX, RDX);
        }
        self.asm.unary(if signed { Unary::SignedDiv } else { Unary::Div }, size, R11);
        if matches!(opcode, Opcode::Udiv | Opcode::Sdiv) { RAX } else { RDX }
    }

    fn shift(&mut self, shift: Shift, size: Size, [value, count]: [Value; 2]) -> Reg {
        let reg = self.take(value);
        if let Some(count) = self.constant(count) {
            self.asm.shift_imm(shift, size, reg, count as u8 & (size.bits() - 1));
        } else {
            self.copy_value(RCX, count);
            if size < Size::Dword {
                self.asm.alu_imm(Alu::And, Size::Dword, RCX, i32::from(size.bits()) - 1);
            }
            self.asm.shift_by_cl(shift, size, reg);
        }
        reg
    }

    fn choose(&mut self, second_if: Cc, size: Size, [first, second]: [Value; 2]) -> Reg {
        let (reg, other) = (self.take(first), self.rm(second));
        self.replace_if(second_if, size, reg, other);
        reg
    }

    /// Replaces `reg` with `other` if they compare as `cc` says.
    pub fn replace_if(&mut self, cc: Cc, size: Size, reg: Reg, other: Rm) {
        self.asm.alu(Alu::Cmp, size, reg, other);
        self.asm.cmov(cc, reg, other);
    }

    pub fn compare_with_constant(&mut self, value: Value, number: i32) {
        let size = self.size(value);
        match self.rm(value) {
            Rm::Reg(reg) if number == 0 => self.asm.test(size, reg),
            operand => self.asm.alu_imm(Alu::Cmp, size, operand, number),
        }
    }

    pub fn compare_integers(&mut self, condition: IntCC, [left, right]: [Value; 2]) -> Cc {
        let (condition, left, right) =
            if self.constant(left).is_some() { (condition.swap_args(), right, left) } else { (condition, left, right) };
        if let Some(number) = self.constant(right) {
            self.compare_with_constant(left, number);
        } else {
            let (reg, operand) = (self.reg(left), self.rm(right));
            self.asm.alu(Alu::Cmp, self.size(left), reg, operand);
        }
        match condition {
            IntCC::Equal => Cc::EQUAL,
            IntCC::NotEqual => !Cc::EQUAL,
            IntCC::SignedLessThan => Cc::LESS,
            IntCC::SignedGreaterThanOrEqual => !Cc::LESS,
            IntCC::SignedGreaterThan => Cc::GREATER,
            IntCC::SignedLessThanOrEqual => !Cc::GREATER,
            IntCC::UnsignedLessThan => Cc::BELOW,
            IntCC::UnsignedGreaterThanOrEqual => !Cc::BELOW,
            IntCC::UnsignedGreaterThan => Cc::ABOVE,
            IntCC::UnsignedLessThanOrEqual => !Cc::ABOVE,
        }
    }
}
