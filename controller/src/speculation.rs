//! Which functions are worth compiling before they are called.

use farjit_ir::{Body, Cfg, GlobalId, Module};

pub trait SpeculationQuery: Send + Sync {
    /// What to compile in the background when this function is first entered, the most urgent first.
    fn callees(&self, module: &Module, body: &Body, cfg: &Cfg) -> Vec<GlobalId>;
}

/// The default query: direct callees off the cold paths, by estimated block frequency and then call order.
pub struct LikelyCallees;

impl SpeculationQuery for LikelyCallees {
    fn callees(&self, module: &Module, body: &Body, cfg: &Cfg) -> Vec<GlobalId> {
        farjit_ir::likely_callees(module, body, cfg).into_iter().map(|(callee, _)| callee).collect()
    }
}
