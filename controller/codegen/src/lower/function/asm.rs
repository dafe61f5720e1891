//! Inline assembly.

use farjit_ir::{Block, Call, CallId, Error, InlineAsm, Result, Type, Value};

use super::Lowering;
use crate::Thunk;
use crate::lower::repr::Val;

impl Lowering<'_> {
    pub(super) fn inline_asm(&mut self, _asm: &InlineAsm, _call: &Call, _ty: Type) -> Result<Val> {
        Err(Error::unsupported("inline assembly"))
    }

    pub(super) fn asm_goto(&mut self, _from: Block, _call: CallId, _result: Value, _targets: &[Block]) -> Result<()> {
        Err(Error::unsupported("`asm goto`"))
    }

    /// The code that a naked function starts with. It must also end the entry block.
    pub(super) fn naked_entry(&mut self) -> Result<Thunk> {
        Err(Error::unsupported("a naked function"))
    }
}
