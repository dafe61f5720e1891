//! Which functions are worth compiling before they are called.

use farjit_ir::{Body, Cfg, GlobalId, Module};

/// Guesses which functions the program will call next. [`crate::Options::speculation`] takes one.
pub trait SpeculationQuery: Send + Sync {
    /// What to compile in the background when this function is first entered, each with the chance, from 0 to 1, that
    /// it will be called. The likeliest are compiled first, and equals in this order.
    fn callees(&self, module: &Module, body: &Body, cfg: &Cfg) -> Vec<(GlobalId, f32)>;
}

/// The default query: direct callees off the cold paths, by estimated block frequency and then call order.
pub struct LikelyCallees;

impl SpeculationQuery for LikelyCallees {
    fn callees(&self, module: &Module, body: &Body, cfg: &Cfg) -> Vec<(GlobalId, f32)> {
        farjit_ir::likely_callees(module, body, cfg)
    }
}
