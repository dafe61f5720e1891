//! Addresses, loads, stores and atomic operations.

use cranelift_codegen::ir::{
    AtomicRmwOp, ExternalName, GlobalValue, GlobalValueData, LibCall, Opcode, StackSlot, Value,
};
use farjit_link::RelocationKind;

use super::liveness::{Home, Shape};
use super::{Declined, Emitted, Emitter};
use crate::backend::output::resolve;
use crate::x86::*;

const CMPXCHG: Op = Op::map_0f(0, 0xb1);
const XADD: Op = Op::map_0f(0, 0xc1);

impl Emitter<'_> {
    /// Points the field that ends the last instruction at a symbol.
    pub fn refer(&mut self, kind: RelocationKind, name: &ExternalName) -> Emitted {
        let name = resolve(self.function, name).map_err(|_| Declined)?;
        self.output.refer(self.asm.last_field(), kind, name);
        Ok(())
    }

    pub fn stack_address(&mut self, result: Value, slot: StackSlot, offset: i32) -> Emitted {
        let address = self.frame.place(self.function, slot).checked_add(offset).ok_or(Declined)?;
        self.state(result).home = Home::FrameAddress(address);
        Ok(())
    }

    pub fn global(&mut self, opcode: Opcode, result: Value, global: GlobalValue) -> Emitted {
        let GlobalValueData::Symbol { ref name, offset, colocated, .. } = self.function.global_values[global] else {
            return Err(Declined);
        };
        match (opcode, i32::try_from(offset.bits())) {
            (Opcode::SymbolValue, Ok(offset)) => self.symbol_address(result, name, offset),
            (Opcode::TlsValue, Ok(0)) if colocated => self.static_thread_local(result, name),
            (Opcode::TlsValue, Ok(0)) => self.dynamic_thread_local(result, name),
            _ => Err(Declined),
        }
    }

    pub fn symbol_address(&mut self, result: Value, name: &ExternalName, offset: i32) -> Emitted {
        let reg = self.load_from_got(RelocationKind::GotRelative32, name)?;
        if offset != 0 {
            self.asm.alu_imm(Alu::Add, Size::Qword, reg, offset);
        }
        self.define(result, reg);
        Ok(())
    }

    fn load_from_got(&mut self, kind: RelocationKind, name: &ExternalName) -> Result<Reg, Declined> {
        let reg = self.fresh(Shape::Int(Size::Qword));
        self.asm.op_relative(LOAD.sized(Size::Qword), reg);
        self.refer(kind, name)?;
        Ok(reg)
    }

    fn static_thread_local(&mut self, result: Value, name: &ExternalName) -> Emitted {
        let reg = self.load_from_got(RelocationKind::GotThreadOffset32, name)?;
        self.asm.add_thread_pointer(reg);
        self.define(result, reg);
        Ok(())
    }

    /// The padding prefixes make it the psABI's sequence, which a linker may rewrite.
    fn dynamic_thread_local(&mut self, result: Value, name: &ExternalName) -> Emitted {
        self.spill_survivors(&[]);
        self.forget_registers();
        self.asm.byte(0x66);
        self.asm.op_relative(LEA, RDI);
        self.refer(RelocationKind::TlsGeneralDynamic32, name)?;
        self.asm.bytes(&[0x66, 0x66, 0x48]);
        self.asm.call_relative();
        self.refer(RelocationKind::Branch32, &ExternalName::LibCall(LibCall::ElfTlsGetAddr))?;
        self.define(result, RAX);
        Ok(())
    }

    pub fn load(&mut self, opcode: Opcode, result: Value, pointer: Value, offset: i32) -> Emitted {
        let memory = self.memory(pointer, offset);
        let reg = self.result_register(result, pointer);
        match (opcode, self.shape(result)) {
            (Opcode::Load, Shape::Int(size)) => self.asm.extend(false, size, reg, memory),
            (Opcode::Load, Shape::Vector) => self.asm.op(LOAD_VECTOR, reg, memory),
            (Opcode::Load, float) => self.asm.op(TO_XMM.sized(float.size()), reg, memory),
            (Opcode::Uload8 | Opcode::Sload8, _) => self.asm.extend(opcode == Opcode::Sload8, Size::Byte, reg, memory),
            (Opcode::Uload16 | Opcode::Sload16, _) => {
                self.asm.extend(opcode == Opcode::Sload16, Size::Word, reg, memory)
            }
            (Opcode::Uload32 | Opcode::Sload32, _) => {
                self.asm.extend(opcode == Opcode::Sload32, Size::Dword, reg, memory)
            }
            _ => return Err(Declined),
        }
        self.define(result, reg);
        Ok(())
    }

    pub fn store_value(&mut self, opcode: Opcode, [value, pointer]: [Value; 2], offset: i32) {
        let shape = match opcode {
            Opcode::Istore8 => Shape::Int(Size::Byte),
            Opcode::Istore16 => Shape::Int(Size::Word),
            Opcode::Istore32 => Shape::Int(Size::Dword),
            _ => self.shape(value),
        };
        let memory = self.memory(pointer, offset);
        if let Some(number) = self.constant(value) {
            return self.asm.store_imm(shape.size(), memory, number);
        }
        let op = match shape {
            Shape::Int(size) => STORE.sized(size),
            Shape::Vector => STORE_VECTOR,
            float => FROM_XMM.sized(float.size()),
        };
        let reg = self.reg(value);
        self.asm.op(op, reg, memory);
    }

    pub fn atomic_store(&mut self, [value, pointer]: [Value; 2]) {
        let memory = self.memory(pointer, 0);
        self.copy_value(R11, value);
        self.asm.op(XCHG.sized(self.size(value)), R11, memory);
    }

    pub fn compare_and_swap(&mut self, result: Value, [pointer, expected, replacement]: [Value; 3]) {
        self.vacate_rax_and_rdx();
        let (memory, replacement) = (self.memory(pointer, 0), self.reg(replacement));
        self.copy_value(RAX, expected);
        self.asm.byte(LOCK);
        self.asm.op(CMPXCHG.sized(self.size(result)), replacement, memory);
        self.define(result, RAX);
    }

    pub fn atomic_update(&mut self, op: AtomicRmwOp, result: Value, [pointer, operand]: [Value; 2]) {
        self.vacate_rax_and_rdx();
        let (size, memory) = (self.size(result), self.memory(pointer, 0));
        if let AtomicRmwOp::Xchg | AtomicRmwOp::Add | AtomicRmwOp::Sub = op {
            self.copy_value(RAX, operand);
            if op == AtomicRmwOp::Sub {
                self.asm.unary(Unary::Neg, size, RAX);
            }
            self.asm.byte(LOCK);
            self.asm.op(if op == AtomicRmwOp::Xchg { XCHG } else { XADD }.sized(size), RAX, memory);
            return self.define(result, RAX);
        }
        self.asm.extend(false, size, RAX, memory);
        let retry = self.asm.label_here();
        self.copy_value(RDX, operand);
        match op {
            AtomicRmwOp::Umin => self.replace_if(Cc::ABOVE, size, RDX, RAX.into()),
            AtomicRmwOp::Umax => self.replace_if(Cc::BELOW, size, RDX, RAX.into()),
            AtomicRmwOp::Smin => self.replace_if(Cc::GREATER, size, RDX, RAX.into()),
            AtomicRmwOp::Smax => self.replace_if(Cc::LESS, size, RDX, RAX.into()),
            AtomicRmwOp::Or => self.asm.alu(Alu::Or, size, RDX, RAX),
            AtomicRmwOp::Xor => self.asm.alu(Alu::Xor, size, RDX, RAX),
            _ => self.asm.alu(Alu::And, size, RDX, RAX),
        }
        if op == AtomicRmwOp::Nand {
            self.asm.unary(Unary::Not, size, RDX);
        }
        self.asm.byte(LOCK);
        self.asm.op(CMPXCHG.sized(size), RDX, memory);
        self.asm.jump_if(!Cc::EQUAL, retry);
        self.define(result, RAX);
    }
}
