//! An out-of-process JIT for LLVM IR and native objects.
//!
//! A [`Jit`] is the controller of one executor. It links the files that it is given, starts the program there, and
//! compiles each function when it is wanted.
#![forbid(unsafe_code)]

mod cache;
mod check;
mod compile;
mod cpu;
mod engine;
mod error;
mod jit;
mod libraries;
mod load;
mod options;
mod speculation;
mod stats;
mod threads;
mod tools;

pub use cache::{Cache, Usage};
pub use cpu::Cpu;
pub use error::{Error, Result};
pub use farjit_ir::Source;
pub use farjit_link::Namespace;
pub use farjit_protocol::{ExitStatus, Supervisor};
pub use jit::{Finished, Jit};
pub use load::Input;
pub use options::{Options, Partition, Tier};
pub use speculation::{LikelyCallees, SpeculationQuery};
pub use stats::Stats;
pub use tools::compile_source;
