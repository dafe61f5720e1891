//! Dominance frontiers: where control from a block first meets control that has avoided it.

use crate::{Block, Body, Cfg, Groups};

/// Each block's frontier, unless they have more than `most` members in all, as they can grow with the square of the
/// graph.
pub(crate) fn dominance_frontiers(body: &Body, cfg: &Cfg, most: usize) -> Option<Groups<Block>> {
    let mut pairs = Vec::with_capacity(body.blocks.len());
    // The entry is in no frontier, so it can stand for none.
    let mut latest = vec![Block(0); body.blocks.len()];
    for &join in cfg.order() {
        let predecessors @ [_, _, ..] = cfg.predecessors(join) else { continue };
        let idom = cfg.idom(join)?;
        for mut block in predecessors.iter().copied().filter(|&block| cfg.is_reachable(block)) {
            while block != idom && std::mem::replace(&mut latest[block.index()], join) != join {
                pairs.push((block.0, join));
                block = cfg.idom(block)?;
            }
        }
        if pairs.len() > most {
            return None;
        }
    }
    Some(Groups::new(body.blocks.len(), &pairs))
}
