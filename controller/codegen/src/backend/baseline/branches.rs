//! Branches, and the moves that put their arguments into the slots of their targets' parameters.
//!
//! An edge's moves change only slots, `r11` and the vector scratch register, so they can go wherever is convenient.

use std::ops::Range;

use cranelift_codegen::ir::{Block, BlockArg, BlockCall, ExceptionTableData, ExceptionTableItem, JumpTable, Value};

use super::liveness::{Home, Role, Shape};
use super::registers::Operand;
use super::{Declined, Emitted, Emitter};
use crate::backend::lsda::LandingSite;
use crate::x86::*;

/// Where the unwinder puts the exception and the selector.
const EXCEPTION_REGISTERS: [Reg; 2] = [RAX, RDX];

#[derive(Default)]
pub struct Edges {
    moves: Vec<Move>,
    /// Copies of a block's parameters, made before an edge that passes them to each other overwrites them.
    rescues: Vec<Move>,
    detours: Vec<Detour>,
    /// For each block, the latest detour that a jump table takes to it, with the block that has the table.
    latest_detours: Vec<Option<(u32, BlockCall, Label)>>,
}

impl Edges {
    pub fn reset(&mut self, blocks: usize) {
        self.moves.clear();
        self.detours.clear();
        self.latest_detours.clear();
        self.latest_detours.resize(blocks, None);
    }
}

#[derive(Clone, Copy)]
struct Edge {
    call: BlockCall,
    target: Label,
    has_arguments: bool,
}

#[derive(Clone, Copy)]
struct Move {
    from: Operand,
    to: i32,
    shape: Shape,
}

/// An edge whose moves come after the function's blocks.
struct Detour {
    label: Label,
    moves: Range<usize>,
    target: Label,
    /// The landing site that it is the pad of.
    landing_site: Option<usize>,
}

impl Emitter<'_> {
    /// A block may come before every edge that leads to it.
    pub fn place_parameters(&mut self, block: Block) {
        for &parameter in self.dfg.block_params(block) {
            if self.state(parameter).uses > 0 {
                self.lasting_slot(parameter);
            }
        }
    }

    pub fn jump(&mut self, edge: BlockCall) {
        self.follow(self.edge(edge), &[]);
        self.release_edges(&[edge]);
    }

    pub fn branch(&mut self, tested: Value, [if_true, if_false]: [BlockCall; 2]) {
        let cc = self.condition(tested);
        let next = Label(self.block + 1);
        let (if_true, if_false) = (self.edge(if_true), self.edge(if_false));
        let turn_round = if_true.target == next || if_false.target != next && if_true.has_arguments;
        let (cc, taken, other) = if turn_round { (!cc, if_false, if_true) } else { (cc, if_true, if_false) };

        let moves = self.plan(taken, &[]);
        if moves.is_empty() {
            self.asm.jump_if(cc, taken.target);
        } else {
            let past = self.asm.label();
            self.asm.jump_if(!cc, past);
            self.emit_last_moves(moves);
            self.asm.jump(taken.target);
            self.asm.bind(past);
        }
        self.follow(other, &[]);
        for edge in [taken, other].into_iter().filter(|edge| edge.has_arguments) {
            self.release_edges(&[edge.call]);
        }
    }

    pub fn branch_table(&mut self, index: Value, table: JumpTable) {
        let table = &self.dfg.jump_tables[table];
        let index = self.rm(index);
        self.asm.extend(false, Size::Dword, RCX, index);
        self.asm.alu_imm(Alu::Cmp, Size::Dword, RCX, table.as_slice().len() as i32);
        let default = self.table_target(table.default_block());
        self.asm.jump_if(!Cc::BELOW, default);

        // Each entry holds the distance from its own end.
        let entries = self.asm.label();
        self.asm.op_label(LEA, R11, entries);
        self.asm.op(LEA, R11, R11.at(4).indexed(RCX, 2));
        self.asm.extend(true, Size::Dword, RCX, R11.at(-4));
        self.asm.alu(Alu::Add, Size::Qword, RCX, R11);
        self.asm.jump_indirect(RCX);
        self.asm.align(4);
        self.asm.bind(entries);
        for &edge in table.as_slice() {
            let target = self.table_target(edge);
            self.asm.distance_to(target);
        }
        self.release_edges(table.all_branches());
    }

    fn table_target(&mut self, call: BlockCall) -> Label {
        let (edge @ Edge { target, .. }, pool) = (self.edge(call), &self.dfg.value_lists);
        if !edge.has_arguments {
            return target;
        }
        match self.edges.latest_detours[target.0 as usize] {
            Some((block, earlier, label)) if block == self.block && earlier.args(pool).eq(call.args(pool)) => label,
            _ => {
                let label = self.detour(edge, None);
                self.edges.latest_detours[target.0 as usize] = Some((self.block, call, label));
                label
            }
        }
    }

    /// The edges of a `try_call` that has just been emitted, and whose results are in `results`.
    pub fn leave_call(&mut self, table: &ExceptionTableData, results: &[Reg]) -> Emitted {
        let mut handlers = table.items();
        match (handlers.next(), handlers.next()) {
            (None, _) => {}
            (Some(ExceptionTableItem::Tag(tag, edge)), None) => {
                self.detour(self.edge(edge), Some(self.output.landing_sites.len()));
                let site = LandingSite { return_offset: self.asm.position(), pad_offset: 0, tag: tag.as_u32() };
                self.output.landing_sites.push(site);
            }
            _ => return Err(Declined),
        }
        self.follow(self.edge(*table.normal_return()), results);
        self.release_edges(table.all_branches());
        Ok(())
    }

    fn detour(&mut self, edge: Edge, landing_site: Option<usize>) -> Label {
        let (label, moves, target) = (self.asm.label(), self.plan(edge, &[]), edge.target);
        self.edges.detours.push(Detour { label, moves, target, landing_site });
        label
    }

    pub fn detours(&mut self) {
        while let Some(Detour { label, moves, target, landing_site }) = self.edges.detours.pop() {
            self.asm.bind(label);
            self.note_origin_of_block(target.0);
            if let Some(site) = landing_site {
                self.output.landing_sites[site].pad_offset = self.asm.position();
            }
            self.emit_last_moves(moves);
            self.asm.jump(target);
        }
    }

    #[inline]
    fn edge(&self, call: BlockCall) -> Edge {
        let pool = &self.dfg.value_lists;
        Edge { call, target: Label(self.flow.position(call.block(pool))), has_arguments: call.len(pool) > 0 }
    }

    /// Ends the block by taking an edge.
    fn follow(&mut self, edge: Edge, results: &[Reg]) {
        let moves = self.plan(edge, results);
        self.emit_last_moves(moves);
        if edge.target != Label(self.block + 1) {
            self.asm.jump(edge.target);
        }
    }

    #[inline]
    fn emit_last_moves(&mut self, moves: Range<usize>) {
        for index in moves.clone() {
            let Move { from, to, shape } = self.edges.moves[index];
            self.store(RBP.at(to), from, shape);
        }
        self.edges.moves.truncate(moves.start);
    }

    /// Appends an edge's moves to the list.
    #[inline]
    fn plan(&mut self, edge: Edge, results: &[Reg]) -> Range<usize> {
        let start = self.edges.moves.len();
        if edge.has_arguments {
            self.plan_arguments(edge, results);
        }
        start..self.edges.moves.len()
    }

    fn plan_arguments(&mut self, Edge { call: edge, target: Label(target), .. }: Edge, results: &[Reg]) {
        let pool = &self.dfg.value_lists;
        let start = self.edges.moves.len();
        for (&parameter, argument) in self.dfg.block_params(edge.block(pool)).iter().zip(edge.args(pool)) {
            let state = *self.state(parameter);
            let is_unused = state.uses == 0 && state.home == Home::None;
            if is_unused || argument == BlockArg::Value(parameter) {
                continue;
            }
            let (to, shape) = (self.lasting_slot(parameter), state.shape);
            let mut from = match argument {
                BlockArg::Value(value) => self.locate(value),
                BlockArg::TryCallRet(index) => Operand::Reg(results[index as usize]),
                BlockArg::TryCallExn(index) => Operand::Reg(EXCEPTION_REGISTERS[index as usize]),
            };
            let may_be_overwritten = argument.as_value().is_some_and(|value| {
                let source = self.state(value);
                source.role == Role::Parameter && source.first_block == target && source.reg.is_none()
            });
            if may_be_overwritten {
                let copy = self.frame.allocate(shape);
                self.edges.rescues.push(Move { from, to: copy, shape });
                from = Operand::Slot(copy);
            }
            self.edges.moves.push(Move { from, to, shape });
        }
        if !self.edges.rescues.is_empty() {
            self.edges.rescues.iter().for_each(|rescue| self.frame.free(rescue.to, rescue.shape));
            self.edges.moves.splice(start..start, self.edges.rescues.drain(..));
        }
    }

    fn release_edges(&mut self, edges: &[BlockCall]) {
        for edge in edges {
            for value in edge.args(&self.dfg.value_lists).filter_map(|argument| argument.as_value()) {
                self.release(value);
            }
        }
    }
}
