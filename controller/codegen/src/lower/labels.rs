//! The "addresses" of blocks. CLIF has none, so they are small numbers and `indirectbr` is a jump table.

use std::sync::{Arc, Mutex, PoisonError};

use farjit_ir::{Block, Body, GlobalId, Module, Op, Result};
use rustc_hash::FxHashMap;

/// The blocks that each function's `indirectbr` instructions can reach, in order.
#[derive(Default)]
pub struct Labels(Mutex<FxHashMap<GlobalId, Arc<[Block]>>>);

impl Labels {
    /// The number that stands for the address of `block`. Pass the function's body if it is at hand.
    pub fn number(&self, module: &Module, function: GlobalId, body: Option<&Body>, block: Block) -> Result<u64> {
        let known = self.0.lock().unwrap_or_else(PoisonError::into_inner).get(&function).cloned();
        let targets = match (known, body) {
            (Some(targets), _) => targets,
            (None, Some(body)) if body.function == function => self.learn(body),
            (None, _) => self.learn(&module.body(function)?.0),
        };
        // Targets are numbered densely, from 1 since no address is null. Other blocks only need to differ.
        Ok(1 + targets.binary_search(&block).unwrap_or(targets.len() + block.index()) as u64)
    }

    fn learn(&self, body: &Body) -> Arc<[Block]> {
        let mut targets = Vec::new();
        for block in (0..body.blocks.len()).map(Block::new) {
            if let Op::IndirectBr { targets: listed, .. } = body.terminator(block).op {
                targets.extend_from_slice(&body.values[listed]);
            }
        }
        targets.sort_unstable();
        targets.dedup();
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.entry(body.function).or_insert_with(|| targets.into()).clone()
    }
}
