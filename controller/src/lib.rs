//! An out-of-process JIT for LLVM IR and native objects.
//!
//! A [`Jit`] is the controller of one executor. It links the files that it is given, starts the program there, and
//! compiles each function when it is wanted.
#![forbid(unsafe_code)]

mod builder;
mod cache;
mod calls;
mod check;
mod compile;
mod cpu;
mod debug;
mod engine;
mod error;
mod handles;
mod jit;
mod libraries;
mod lifecycle;
mod load;
mod options;
mod plugin;
mod program;
mod speculation;
mod stats;
mod threads;
mod tools;

pub use builder::Builder;
pub use cache::{Cache, CacheKey, EntryKind, ObjectCache, Usage};
pub use calls::{
    Function, HostFunction, HostResult, Lane, Output, Params, Pending, Scalar, Signature, Value, ValueType,
};
pub use cpu::Cpu;
pub use debug::{Crash, Debugging, Frame, SourceLine, Stage};
pub use engine::{Callback, Checkpoint, Listener, LoadedModule, MemoryManager, Section, Stub};
pub use error::{Error, Result};
pub use farjit_executor::{Launch, SharedBuffer, Stream};
pub use farjit_ir as ir;
pub use farjit_ir::Source;
pub use farjit_link::Namespace;
pub use farjit_protocol::{Breach, Denial, ExitStatus, Limits, RemoteAddr, Sandbox, Supervisor, SystemCall};
pub use farjit_remote as remote;
pub use handles::{ModuleHandle, ModuleState, Symbol};
pub use jit::Jit;
pub use load::Input;
pub use options::{Options, Partition, PartitionRule, Tier};
pub use plugin::{Caller, Export, Plugin, PluginBuilder, PluginError, PluginLimits, PluginTemplate};
pub use program::Finished;
pub use speculation::{LikelyCallees, SpeculationQuery};
pub use stats::Stats;
pub use tools::compile_source;
