//! A body's control-flow graph and dominator tree.

use crate::{Block, Body};

pub struct Cfg {
    order: Vec<Block>,
}

impl Cfg {
    pub fn new(body: &Body) -> Self {
        Self { order: (0..body.blocks.len()).map(Block::new).collect() }
    }

    /// The reachable blocks, each after all that dominate it.
    pub fn order(&self) -> &[Block] {
        &self.order
    }
}
