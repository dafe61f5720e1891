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

/// Baseline code adds up its work at every 256th entry or trip round a loop, in units of 256 instructions. This is the
/// guess at one pass through code of this size, most of which is skipped if it is big.
pub fn work_of_one_pass(instructions: u32) -> i32 {
    instructions.clamp(8, 64) as i32
}

/// The work after which a function reports that it is hot, and again after each report. It follows the time that
/// optimising takes, which for a small function is mostly inlining and installing.
pub fn work_between_reports(instructions: u32, tiering: Tiering) -> i32 {
    if tiering == Tiering::Stress { 0 } else { (instructions as i32 + 100) * 8 }
}
