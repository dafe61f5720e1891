//! Every threshold that decides how much effort a function gets.

use cranelift_codegen::ir::Function;

/// When baseline code asks to be optimised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tiering {
    /// Never. The code has no counters.
    Off,
    /// Once it has run for about as long as optimising it takes.
    Auto,
    /// At every chance, to test the switch.
    Stress,
}

/// Past these sizes, the time of Cranelift's optimiser and backtracking allocator grows much faster than the input.
const MAX_OPTIMISED_BLOCKS: usize = 20_000;
const MAX_OPTIMISED_INSTRUCTIONS: usize = 200_000;

pub fn is_too_big_to_optimise(function: &Function) -> bool {
    function.dfg.num_blocks() > MAX_OPTIMISED_BLOCKS || function.dfg.num_insts() > MAX_OPTIMISED_INSTRUCTIONS
}
