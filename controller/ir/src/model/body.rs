//! A decoded function.

use std::ops::Range;

use crate::{Block, Call, GlobalId, Op, Value, Values};

/// One instruction.
#[derive(Clone, Copy, Debug)]
pub struct Inst {
    /// What it does, and to which values.
    pub op: Op,
    /// [`Value::NONE`] if the instruction gives nothing.
    pub result: Value,
    /// The byte offset in IR text, for [`crate::Module::position`]. In bitcode, the number of its record.
    pub offset: u32,
}

impl Value {
    /// Stands for no value. It must not index [`Values`].
    pub const NONE: Value = Value(u32::MAX);
}

/// A function's blocks, instructions and values.
///
/// Readers promise that every id is in range, that every result in use is defined exactly once, and that each
/// block ends with its only terminator. The verifier checks the rest. Calls of `llvm.dbg.*` are left out.
#[derive(Clone, Debug)]
pub struct Body {
    /// The global that this is the body of.
    pub function: GlobalId,
    /// The first values are the arguments, in order.
    pub values: Values,
    /// The instructions of all blocks, by [`crate::InstId`].
    pub insts: Vec<Inst>,
    /// Each block's run of `insts`.
    pub blocks: Vec<Range<u32>>,
    /// The details of the calls, by [`crate::CallId`].
    pub calls: Vec<Call>,
    /// The constant that names its personality function.
    pub personality: Option<Value>,
}

impl Body {
    /// A body with no blocks and no values, not even the arguments.
    pub fn new(function: GlobalId) -> Self {
        let (insts, blocks, calls) = Default::default();
        Self { function, values: Values::default(), insts, blocks, calls, personality: None }
    }

    /// A block's instructions, its terminator included.
    #[inline]
    pub fn block(&self, block: Block) -> &[Inst] {
        let Range { start, end } = self.blocks[block.index()];
        &self.insts[start as usize..end as usize]
    }

    /// A block's last instruction.
    #[inline]
    pub fn terminator(&self, block: Block) -> &Inst {
        &self.insts[self.blocks[block.index()].end as usize - 1]
    }

    /// Makes each block anew: `replace` is given every instruction in turn, and pushes what is to stand in its place.
    /// It may add values and calls to the body, whose instructions are absent meanwhile.
    pub fn rebuild(&mut self, mut replace: impl FnMut(&mut Self, Block, Inst, &mut Vec<Inst>)) {
        let old = std::mem::take(&mut self.insts);
        let mut new = Vec::with_capacity(old.len());
        for block in 0..self.blocks.len() {
            let (Range { start, end }, first) = (self.blocks[block].clone(), new.len() as u32);
            for &inst in &old[start as usize..end as usize] {
                replace(self, Block::new(block), inst, &mut new);
            }
            self.blocks[block] = first..new.len() as u32;
        }
        self.insts = new;
    }

    /// Visits a block once for each edge to it.
    #[inline]
    pub fn for_each_successor(&self, block: Block, mut visit: impl FnMut(Block)) {
        match self.terminator(block).op {
            Op::Jump(target) => visit(target),
            Op::Branch { then: first, otherwise: second, .. } | Op::Invoke { normal: first, unwind: second, .. } => {
                visit(first);
                visit(second);
            }
            Op::Switch { default, cases, .. } => {
                self.values[cases].iter().for_each(|case| visit(case.block));
                visit(default);
            }
            Op::IndirectBr { targets, .. } | Op::CallBr { targets, .. } => {
                self.values[targets].iter().copied().for_each(visit);
            }
            _ => {}
        }
    }
}
