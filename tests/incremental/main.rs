//! Tests of the incremental mode, levels, passes, checkpoints and the REPL. This binary is its own executor.

mod checkpoints;
mod gc;
mod levels;
mod modules;
mod repl;
mod support;
mod terminal;
