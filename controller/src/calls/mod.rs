//! Calls into the executor and back, and its memory.
//!
//! `conversation`, `values`, `signature` and `closures` need only a supervisor. The rest joins them to a [`crate::Jit`].

mod closures;
mod conversation;
mod function;
mod hosts;
mod lanes;
mod memory;
mod pending;
mod quiet;
mod signature;
mod values;

pub use closures::{HostFunction, HostResult};
pub use function::Function;
pub use lanes::Lane;
pub use pending::Pending;
pub use signature::Signature;
pub use values::{Output, Params, Scalar, Value, ValueType};

use crate::threads::lock;

/// An engine's share of all this.
#[derive(Default)]
pub(crate) struct Calls {
    lanes: lanes::Lanes,
    pub hosts: hosts::Hosts,
    heap: memory::Heap,
    workers: std::sync::Arc<pending::Workers>,
}
