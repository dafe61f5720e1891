//! Keeps track of which value is in which register, and gets operands to where an instruction needs them.
//!
//! Whatever these methods return stays valid until the end of the current CLIF instruction. None changes the flags.

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::Value;

use super::Emitter;
use super::liveness::{Home, Role, Shape, ValueState};
use crate::x86::*;

/// These, `rcx` and `r11` never hold a value from one CLIF instruction to the next.
pub const XMM_SCRATCH: Reg = Reg::xmm(15);
pub const XMM_SPARE: Reg = Reg::xmm(14);

const GENERAL: u32 = RAX.bit() | RDX.bit() | RSI.bit() | RDI.bit() | R8.bit() | R9.bit() | R10.bit();
const VECTOR: u32 = XMM_SPARE.bit() - Reg::xmm(0).bit();

/// Where a value can be read right now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Reg(Reg),
    Slot(i32),
    Constant(i32),
    FrameAddress(i32),
}

pub struct Registers {
    /// Only meaningful for those that are occupied.
    owners: [Value; Reg::COUNT],
    /// When each was last used, counted in uses of any register.
    last_used: [u32; Reg::COUNT],
    clock: u32,
    occupied: u32,
    /// Those that the current instruction relies on.
    locked: u32,
}

impl Registers {
    pub fn new() -> Self {
        Self { owners: [Value::new(0); Reg::COUNT], last_used: [0; Reg::COUNT], clock: 0, occupied: 0, locked: 0 }
    }

    pub fn unlock_all(&mut self) {
        self.locked = 0;
    }

    #[inline]
    fn lock(&mut self, reg: Reg) -> Reg {
        self.locked |= reg.bit();
        self.clock = self.clock.wrapping_add(1);
        self.last_used[reg.index()] = self.clock;
        reg
    }

    fn owner(&self, reg: Reg) -> Option<Value> {
        (self.occupied & reg.bit() != 0).then(|| self.owners[reg.index()])
    }

    fn first_free(&self, class: u32) -> Option<Reg> {
        members(class & !(self.occupied | self.locked)).next()
    }
}

fn members(mut set: u32) -> impl Iterator<Item = Reg> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| Reg::from_index(set.trailing_zeros()));
        set &= set.wrapping_sub(1);
        lowest
    })
}

impl Emitter<'_> {
    #[inline]
    pub fn state(&mut self, value: Value) -> &mut ValueState {
        &mut self.values[value.index()]
    }

    #[inline]
    pub fn shape(&self, value: Value) -> Shape {
        self.values[value.index()].shape
    }

    #[inline]
    pub fn size(&self, value: Value) -> Size {
        self.shape(value).size()
    }

    #[inline]
    pub fn constant(&self, value: Value) -> Option<i32> {
        match self.values[value.index()].home {
            Home::Constant(number) => Some(number),
            _ => None,
        }
    }

    /// Whether the current instruction may overwrite the register that the value is in.
    #[inline]
    pub fn dies_in_register(&self, value: Value) -> bool {
        let state = &self.values[value.index()];
        state.uses == 1 && state.reg.is_some()
    }

    /// Emits nothing.
    #[inline]
    pub fn locate(&mut self, value: Value) -> Operand {
        let state = &self.values[value.index()];
        match (state.reg, state.home) {
            (Some(reg), _) => Operand::Reg(self.registers.lock(reg)),
            (_, Home::Slot(offset)) => Operand::Slot(offset),
            (_, Home::Constant(number)) => Operand::Constant(number),
            (_, Home::FrameAddress(offset)) => Operand::FrameAddress(offset),
            (_, Home::None | Home::Deferred) => unreachable!("{value} is used after its last use"),
        }
    }

    /// A register to read the value in.
    #[inline]
    pub fn reg(&mut self, value: Value) -> Reg {
        match self.locate(value) {
            Operand::Reg(reg) => reg,
            elsewhere => self.fetch(value, elsewhere),
        }
    }

    fn fetch(&mut self, value: Value, from: Operand) -> Reg {
        let shape = self.shape(value);
        let reg = self.fresh(shape);
        self.copy(reg, from, shape);
        if let Operand::Slot(_) = from {
            self.assign(value, reg);
        }
        reg
    }

    /// A register or slot to read the value in. A scalar's slot has 8 bytes, and a vector's is aligned.
    #[inline]
    pub fn rm(&mut self, value: Value) -> Rm {
        match self.locate(value) {
            Operand::Reg(reg) => reg.into(),
            Operand::Slot(offset) => RBP.at(offset).into(),
            elsewhere => self.fetch(value, elsewhere).into(),
        }
    }

    /// A register that holds the value and may be overwritten.
    #[inline]
    pub fn take(&mut self, value: Value) -> Reg {
        match self.locate(value) {
            Operand::Reg(reg) if self.state(value).uses == 1 => reg,
            from => {
                let shape = self.shape(value);
                let reg = self.fresh(shape);
                self.copy(reg, from, shape);
                reg
            }
        }
    }

    /// A register for the result of an instruction that reads `source` before it writes.
    #[inline]
    pub fn result_register(&mut self, result: Value, source: Value) -> Reg {
        let shape = self.shape(result);
        match *self.state(source) {
            ValueState { uses: 1, reg: Some(reg), .. } if reg.is_xmm() != shape.is_int() => self.registers.lock(reg),
            _ => self.fresh(shape),
        }
    }

    /// The memory that a pointer and an offset name.
    #[inline]
    pub fn memory(&mut self, pointer: Value, offset: i32) -> Mem {
        match self.state(pointer).home {
            Home::FrameAddress(base) if let Some(sum) = base.checked_add(offset) => RBP.at(sum),
            _ => self.reg(pointer).at(offset),
        }
    }

    /// A register that holds nothing.
    #[inline]
    pub fn fresh(&mut self, shape: Shape) -> Reg {
        let class = if shape.is_int() { GENERAL } else { VECTOR };
        let reg = self.registers.first_free(class).unwrap_or_else(|| self.evict_oldest(class));
        self.registers.lock(reg)
    }

    fn evict_oldest(&mut self, class: u32) -> Reg {
        let oldest = members(class & !self.registers.locked).min_by_key(|reg| self.registers.last_used[reg.index()]);
        let reg = oldest.expect("no instruction needs every register");
        self.spill(reg);
        self.disown(reg);
        reg
    }

    /// Empties `rax` and `rdx`, for an instruction that is tied to them. It must come before any operand is fetched.
    pub fn vacate_rax_and_rdx(&mut self) {
        self.registers.locked |= RAX.bit() | RDX.bit();
        for reg in [RAX, RDX] {
            let Some(owner) = self.registers.owner(reg) else { continue };
            if let Some(other) = self.registers.first_free(GENERAL) {
                self.asm.mov(other, reg);
                self.disown(reg);
                self.assign(owner, other);
            } else {
                self.spill(reg);
                self.disown(reg);
            }
        }
    }

    /// Stores what is in registers and is needed after an instruction that has these arguments.
    pub fn spill_survivors(&mut self, arguments: &[Value]) {
        arguments.iter().for_each(|&argument| self.state(argument).uses -= 1);
        for reg in members(self.registers.occupied) {
            if self.state(self.registers.owners[reg.index()]).uses > 0 {
                self.spill(reg);
            }
        }
        arguments.iter().for_each(|&argument| self.state(argument).uses += 1);
    }

    pub fn forget_registers(&mut self) {
        members(self.registers.occupied).for_each(|reg| self.disown(reg));
    }

    fn spill(&mut self, reg: Reg) {
        let owner = self.registers.owners[reg.index()];
        let ValueState { home, shape, .. } = *self.state(owner);
        if home == Home::None {
            let offset = self.frame.allocate(shape);
            self.state(owner).home = Home::Slot(offset);
            self.store(RBP.at(offset), Operand::Reg(reg), shape);
        }
    }

    #[inline]
    fn assign(&mut self, value: Value, reg: Reg) {
        self.registers.owners[reg.index()] = value;
        self.registers.occupied |= reg.bit();
        self.state(value).reg = Some(reg);
    }

    #[inline]
    fn disown(&mut self, reg: Reg) {
        if let Some(owner) = self.registers.owner(reg) {
            self.registers.occupied &= !reg.bit();
            self.state(owner).reg = None;
        }
    }

    /// Records that a new value is in a register.
    pub fn define(&mut self, value: Value, reg: Reg) {
        self.disown(reg);
        let ValueState { uses, role, shape, .. } = *self.state(value);
        if uses > 0 {
            self.assign(value, reg);
        }
        if role == Role::Shared {
            let offset = self.lasting_slot(value);
            self.store(RBP.at(offset), Operand::Reg(reg), shape);
        }
    }

    /// The slot of a shared value or parameter.
    pub fn lasting_slot(&mut self, value: Value) -> i32 {
        let state = &mut self.values[value.index()];
        if let Home::Slot(offset) = state.home {
            return offset;
        }
        let offset = self.frame.allocate_until(state.shape, state.last_block);
        state.home = Home::Slot(offset);
        offset
    }

    /// Counts one use as done.
    #[inline(always)]
    pub fn release(&mut self, value: Value) {
        let state = &mut self.values[value.index()];
        state.uses -= 1;
        if state.uses > 0 {
            return;
        }
        if let Some(reg) = state.reg.take() {
            self.registers.occupied &= !reg.bit();
        }
        // Slots above `rbp` are the caller's arguments.
        if let (Home::Slot(offset @ ..0), Role::Local | Role::Condition) = (state.home, state.role) {
            self.frame.free(offset, state.shape);
        }
    }

    /// Copies a value into a register that the caller controls.
    pub fn copy_value(&mut self, to: Reg, value: Value) {
        let from = self.locate(value);
        self.copy(to, from, self.shape(value));
    }

    pub fn copy(&mut self, to: Reg, from: Operand, shape: Shape) {
        match (from, shape) {
            (Operand::Reg(from), _) if from == to => {}
            (Operand::Reg(from), Shape::Int(_)) => self.asm.mov(to, from),
            (Operand::Reg(from), _) => self.asm.op(MOVAPS, to, from),
            (Operand::Slot(offset), Shape::Int(_)) => self.asm.mov(to, RBP.at(offset)),
            (Operand::Slot(offset), Shape::Vector) => self.asm.op(LOAD_VECTOR, to, RBP.at(offset)),
            (Operand::Slot(offset), _) => self.asm.op(TO_XMM.sized(Size::Qword), to, RBP.at(offset)),
            (Operand::Constant(number), _) => self.asm.mov_imm(to, number.into()),
            (Operand::FrameAddress(offset), _) => self.asm.op(LEA, to, RBP.at(offset)),
        }
    }

    /// Fills a whole slot, through `r11` or the vector scratch register if need be.
    pub fn store(&mut self, to: Mem, from: Operand, shape: Shape) {
        match (from, shape) {
            (Operand::Reg(from), Shape::Int(_)) => self.asm.op(STORE.sized(Size::Qword), from, to),
            (Operand::Reg(from), Shape::Vector) => self.asm.op(STORE_VECTOR, from, to),
            (Operand::Reg(from), _) => self.asm.op(FROM_XMM.sized(Size::Qword), from, to),
            (Operand::Constant(number), _) => self.asm.store_imm(Size::Qword, to, number),
            (_, Shape::Vector) => {
                self.copy(XMM_SCRATCH, from, shape);
                self.asm.op(STORE_VECTOR, XMM_SCRATCH, to);
            }
            _ => {
                self.copy(R11, from, Shape::Int(Size::Qword));
                self.asm.op(STORE.sized(Size::Qword), R11, to);
            }
        }
    }
}
