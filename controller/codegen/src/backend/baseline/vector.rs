//! Operations on the lanes of 128-bit vectors, with SSE4.2. What has no short sequence goes lane by lane.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{Constant, Immediate, Opcode, Value};
use farjit_protocol::CpuFeatures;

use super::integer::POPCNT;
use super::liveness::Shape;
use super::registers::{XMM_SCRATCH, XMM_SPARE};
use super::{Declined, Emitted, Emitter};
use crate::x86::*;

const SSE42: CpuFeatures = CpuFeatures::SSSE3.union(CpuFeatures::SSE41).union(CpuFeatures::SSE42);

const fn sse2(opcode: u8) -> Op {
    Op::map_0f(0x66, opcode)
}

const PSHUFB: Op = Op::map_38(0x00);
const PMADDUBSW: Op = Op::map_38(0x04);
const PSHUFD: Op = sse2(0x70);
const PTEST: Op = Op::map_38(0x17);
const PMOVMSKB: Op = sse2(0xd7);
const PACKSSWB: Op = sse2(0x63);
const PADDUSB: Op = sse2(0xdc);
const CVTTPS2DQ: Op = Op::map_0f(0xf3, 0x5b);
/// A selector for which `pshufb` gives zero.
const ZERO_BYTE: u8 = 0x80;

// These have an instruction for each size of lane.
const PADD: [Op; 4] = [sse2(0xfc), sse2(0xfd), sse2(0xfe), sse2(0xd4)];
const PSUB: [Op; 4] = [sse2(0xf8), sse2(0xf9), sse2(0xfa), sse2(0xfb)];
const PCMPEQ: [Op; 4] = [sse2(0x74), sse2(0x75), sse2(0x76), Op::map_38(0x29)];
const PCMPGT: [Op; 4] = [sse2(0x64), sse2(0x65), sse2(0x66), Op::map_38(0x37)];
const PINSR: [Op; 4] = [Op::map_3a(0x20), sse2(0xc4), Op::map_3a(0x22), Op::map_3a(0x22).sized(Size::Qword)];
const PEXTR: [Op; 4] = [Op::map_3a(0x14), Op::map_3a(0x15), Op::map_3a(0x16), Op::map_3a(0x16).sized(Size::Qword)];

/// The vector whose lanes all hold `bits`.
pub fn repeat(lane: Size, bits: u64) -> u128 {
    u128::MAX / ((1 << lane.bits()) - 1) * u128::from(bits)
}

/// The instruction for an operation on two vectors with lanes of this size, if there is one.
fn single_instruction(opcode: Opcode, lane: Size) -> Option<Op> {
    use Size::{Byte, Dword, Word};
    Some(match (opcode, lane) {
        (Opcode::Iadd, _) => PADD[lane as usize],
        (Opcode::Isub, _) => PSUB[lane as usize],
        (Opcode::Imul, Word) => sse2(0xd5),
        (Opcode::Imul, Dword) => Op::map_38(0x40),
        (Opcode::UaddSat, Byte | Word) => sse2(0xdc + lane as u8),
        (Opcode::SaddSat, Byte | Word) => sse2(0xec + lane as u8),
        (Opcode::UsubSat, Byte | Word) => sse2(0xd8 + lane as u8),
        (Opcode::SsubSat, Byte | Word) => sse2(0xe8 + lane as u8),
        (Opcode::AvgRound, Byte) => sse2(0xe0),
        (Opcode::AvgRound, Word) => sse2(0xe3),
        (Opcode::Snarrow, Word) => PACKSSWB,
        (Opcode::Snarrow, Dword) => sse2(0x6b),
        (Opcode::Unarrow, Word) => sse2(0x67),
        (Opcode::Unarrow, Dword) => Op::map_38(0x2b),
        (Opcode::IaddPairwise, Word) => Op::map_38(0x01),
        (Opcode::IaddPairwise, Dword) => Op::map_38(0x02),
        (Opcode::X86Pshufb, _) => PSHUFB,
        (Opcode::X86Pmulhrsw, Word) => Op::map_38(0x0b),
        _ => return None,
    })
}

impl Emitter<'_> {
    /// The size of a vector's lanes. Asking declines the function on a CPU that is too old.
    fn lane(&self, vector: Value) -> Result<Size, Declined> {
        self.require(SSE42)?;
        Ok(Shape::of(self.dfg.value_type(vector).lane_type())?.size())
    }

    /// Changes `reg` by calling `change` with each of its lanes and that of `other`, both in memory.
    pub fn by_lane(&mut self, lane: Size, reg: Reg, other: Reg, mut change: impl FnMut(&mut Self, Mem, Mem)) {
        let slots @ [lanes, other_lanes] = [(); 2].map(|()| self.frame.allocate(Shape::Vector));
        self.asm.op(STORE_VECTOR, reg, RBP.at(lanes));
        self.asm.op(STORE_VECTOR, other, RBP.at(other_lanes));
        for offset in (0..16).step_by(lane.bytes().into()) {
            change(self, RBP.at(lanes + offset), RBP.at(other_lanes + offset));
        }
        self.asm.op(LOAD_VECTOR, reg, RBP.at(lanes));
        slots.into_iter().for_each(|slot| self.frame.free(slot, Shape::Vector));
    }

    pub fn vector_constant(&mut self, result: Value, constant: Constant) -> Emitted {
        let bytes = self.dfg.constants.get(constant).as_slice().try_into().map_err(|_| Declined)?;
        let reg = self.fresh(Shape::Vector);
        match u128::from_le_bytes(bytes) {
            0 => self.asm.op(XORPS, reg, reg),
            bits => self.op_constant(MOVAPS, reg, bits),
        }
        self.define(result, reg);
        Ok(())
    }

    pub fn vector_unary(&mut self, opcode: Opcode, result: Value, argument: Value) -> Emitted {
        let reg = match opcode {
            Opcode::Splat | Opcode::ScalarToVector => {
                let (lane, reg) = (self.lane(result)?, self.fresh(Shape::Vector));
                self.asm.op(XORPS, reg, reg);
                self.insert(lane, reg, argument, 0);
                if opcode == Opcode::Splat {
                    self.op_constant(PSHUFB, reg, u128::from_le_bytes(std::array::from_fn(|i| i as u8 % lane.bytes())));
                }
                reg
            }
            Opcode::VanyTrue | Opcode::VallTrue => return self.test_lanes(opcode, result, argument),
            Opcode::VhighBits => self.high_bits(argument)?,
            Opcode::SwidenLow | Opcode::SwidenHigh | Opcode::UwidenLow | Opcode::UwidenHigh => {
                let (lane, reg) = (self.lane(argument)?, self.take(argument));
                if matches!(opcode, Opcode::SwidenHigh | Opcode::UwidenHigh) {
                    self.asm.op_imm8(PSHUFD, reg, reg, 0xee);
                }
                let family = if matches!(opcode, Opcode::SwidenLow | Opcode::SwidenHigh) { 0x20 } else { 0x30 };
                self.asm.op(Op::map_38(family + [0, 3, 5].get(lane as usize).ok_or(Declined)?), reg, reg);
                reg
            }
            Opcode::Ineg | Opcode::Iabs => {
                // Both flip some lanes and add one to them.
                let (lane, reg) = (self.lane(argument)? as usize, self.take(argument));
                self.asm.op(XORPS, XMM_SCRATCH, XMM_SCRATCH);
                let (op, other) = if opcode == Opcode::Ineg { (PCMPEQ, XMM_SCRATCH) } else { (PCMPGT, reg) };
                self.asm.op(op[lane], XMM_SCRATCH, other);
                self.asm.op(XORPS, reg, XMM_SCRATCH);
                self.asm.op(PSUB[lane], reg, XMM_SCRATCH);
                reg
            }
            Opcode::Popcnt => {
                self.require(CpuFeatures::POPCNT)?;
                let (size, reg) = (self.lane(argument)?, self.take(argument));
                self.by_lane(size, reg, reg, |this, lane, _| {
                    this.asm.extend(false, size, RCX, lane);
                    this.asm.op(POPCNT, RCX, RCX);
                    this.asm.op(STORE.sized(size), RCX, lane);
                });
                reg
            }
            Opcode::X86Cvtt2dq if self.lane(argument)? == Size::Dword => {
                let reg = self.take(argument);
                self.asm.op(CVTTPS2DQ, reg, reg);
                reg
            }
            _ => return self.float_unary(opcode, result, argument),
        };
        self.define(result, reg);
        Ok(())
    }

    fn test_lanes(&mut self, opcode: Opcode, result: Value, argument: Value) -> Emitted {
        let (lane, reg) = (self.lane(argument)?, self.reg(argument));
        if opcode == Opcode::VanyTrue {
            self.asm.op(PTEST, reg, reg);
            self.define_flag(result, !Cc::EQUAL);
        } else {
            self.asm.op(XORPS, XMM_SCRATCH, XMM_SCRATCH);
            self.asm.op(PCMPEQ[lane as usize], XMM_SCRATCH, reg);
            self.asm.op(PTEST, XMM_SCRATCH, XMM_SCRATCH);
            self.define_flag(result, Cc::EQUAL);
        }
        Ok(())
    }

    fn high_bits(&mut self, argument: Value) -> Result<Reg, Declined> {
        let (lane, source, reg) = (self.lane(argument)?, self.take(argument), self.fresh(Shape::Int(Size::Dword)));
        if lane == Size::Word {
            self.op_constant(PACKSSWB, source, 0);
        }
        self.asm.op([PMOVMSKB, PMOVMSKB, Op::map_0f(0, 0x50), sse2(0x50)][lane as usize], reg, source);
        Ok(reg)
    }

    pub fn vector_binary(&mut self, opcode: Opcode, result: Value, operands @ [left, right]: [Value; 2]) -> Emitted {
        let lane = self.lane(left)?;
        let reg = match opcode {
            _ if let Some(op) = single_instruction(opcode, lane) => {
                let (reg, other) = (self.take(left), self.rm(right));
                self.asm.op(op, reg, other);
                reg
            }
            Opcode::X86Pmaddubsw => {
                let (reg, other) = (self.take(right), self.rm(left));
                self.asm.op(PMADDUBSW, reg, other);
                reg
            }
            Opcode::Ishl => self.shift_lanes(Shift::Left, lane, operands),
            Opcode::Ushr => self.shift_lanes(Shift::Right, lane, operands),
            Opcode::Sshr => self.shift_lanes(Shift::SignedRight, lane, operands),
            Opcode::Smin | Opcode::Smax | Opcode::Umin | Opcode::Umax => {
                let (reg, other) = (self.take(left), self.reg(right));
                let order = if matches!(opcode, Opcode::Smax | Opcode::Umax) { [reg, other] } else { [other, reg] };
                self.asm.op(MOVAPS, XMM_SPARE, order[0]);
                self.greater(matches!(opcode, Opcode::Smin | Opcode::Smax), lane, XMM_SPARE, order[1]);
                self.blend(reg, XMM_SPARE, other);
                reg
            }
            Opcode::Imul => {
                let (reg, other) = (self.take(left), self.reg(right));
                self.by_lane(lane, reg, other, |this, product, factor| {
                    this.asm.extend(false, lane, RCX, product);
                    this.asm.extend(false, lane, R11, factor);
                    this.asm.op(IMUL.sized(Size::Qword), RCX, R11);
                    this.asm.op(STORE.sized(lane), RCX, product);
                });
                reg
            }
            Opcode::Swizzle => {
                // This sets the top bit of every selector from 16 up.
                let reg = self.take(left);
                self.copy_value(XMM_SCRATCH, right);
                self.op_constant(PADDUSB, XMM_SCRATCH, repeat(Size::Byte, 0x70));
                self.asm.op(PSHUFB, reg, XMM_SCRATCH);
                reg
            }
            _ => return self.float_binary(opcode, result, operands),
        };
        self.define(result, reg);
        Ok(())
    }

    fn shift_lanes(&mut self, shift: Shift, lane: Size, [value, count]: [Value; 2]) -> Reg {
        let reg = self.take(value);
        self.copy_value(RCX, count);
        self.asm.alu_imm(Alu::And, Size::Dword, RCX, i32::from(lane.bits()) - 1);
        let family = match (shift, lane) {
            (_, Size::Byte) | (Shift::SignedRight, Size::Qword) => {
                self.by_lane(lane, reg, reg, |this, shifted, _| this.asm.shift_by_cl(shift, lane, shifted));
                return reg;
            }
            (Shift::Left, _) => 0xf0,
            (Shift::SignedRight, _) => 0xe0,
            _ => 0xd0,
        };
        self.asm.op(TO_XMM, XMM_SCRATCH, RCX);
        self.asm.op(sse2(family + lane as u8), reg, XMM_SCRATCH);
        reg
    }

    /// Makes `reg` a mask of the lanes in which it is greater than `other`.
    fn greater(&mut self, signed: bool, lane: Size, reg: Reg, other: Reg) {
        if signed {
            return self.asm.op(PCMPGT[lane as usize], reg, other);
        }
        self.op_constant(MOVAPS, XMM_SCRATCH, repeat(lane, 1 << (lane.bits() - 1)));
        self.asm.op(XORPS, reg, XMM_SCRATCH);
        self.asm.op(XORPS, XMM_SCRATCH, other);
        self.asm.op(PCMPGT[lane as usize], reg, XMM_SCRATCH);
    }

    pub fn compare_integer_lanes(&mut self, condition: IntCC, result: Value, [left, right]: [Value; 2]) -> Emitted {
        let lane = self.lane(left)?;
        let inverted = condition == IntCC::NotEqual || condition != condition.without_equal();
        let condition = if inverted { condition.complement() } else { condition };
        let is_less = matches!(condition, IntCC::SignedLessThan | IntCC::UnsignedLessThan);
        let (left, right) = if is_less { (right, left) } else { (left, right) };
        let (reg, other) = (self.take(left), self.reg(right));
        if condition == IntCC::Equal {
            self.asm.op(PCMPEQ[lane as usize], reg, other);
        } else {
            self.greater(condition != condition.unsigned(), lane, reg, other);
        }
        if inverted {
            self.op_constant(XORPS, reg, u128::MAX);
        }
        self.define(result, reg);
        Ok(())
    }

    pub fn extract_lane(&mut self, result: Value, vector: Value, index: u8) -> Emitted {
        let (lane, source, reg) = (self.lane(vector)?, self.reg(vector), self.fresh(self.shape(result)));
        self.asm.op_imm8(PEXTR[lane as usize], source, if reg.is_xmm() { R11 } else { reg }, index);
        if reg.is_xmm() {
            self.asm.op(TO_XMM.sized(lane), reg, R11);
        }
        self.define(result, reg);
        Ok(())
    }

    pub fn insert_lane(&mut self, result: Value, [vector, scalar]: [Value; 2], index: u8) -> Emitted {
        let (lane, reg) = (self.lane(vector)?, self.take(vector));
        self.insert(lane, reg, scalar, index);
        self.define(result, reg);
        Ok(())
    }

    fn insert(&mut self, lane: Size, reg: Reg, scalar: Value, index: u8) {
        let source = match self.rm(scalar) {
            Rm::Reg(float) if float.is_xmm() => {
                self.asm.op(FROM_XMM.sized(lane), float, R11);
                R11.into()
            }
            source => source,
        };
        self.asm.op_imm8(PINSR[lane as usize], reg, source, index);
    }

    pub fn shuffle(&mut self, result: Value, [first, second]: [Value; 2], selectors: Immediate) -> Emitted {
        self.require(SSE42)?;
        let selectors: [u8; 16] = self.dfg.immediates[selectors].as_slice().try_into().map_err(|_| Declined)?;
        let from = |start: u8| {
            let own = |selector: u8| if selector & !15 == start { selector - start } else { ZERO_BYTE };
            u128::from_le_bytes(selectors.map(own))
        };
        let reg = self.take(first);
        self.copy_value(XMM_SCRATCH, second);
        self.op_constant(PSHUFB, reg, from(0));
        self.op_constant(PSHUFB, XMM_SCRATCH, from(16));
        self.asm.op(ORPS, reg, XMM_SCRATCH);
        self.define(result, reg);
        Ok(())
    }
}
