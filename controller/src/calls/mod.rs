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

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use closures::{HostFunction, HostResult};
pub use function::Function;
pub use lanes::Lane;
pub use pending::Pending;
pub use signature::Signature;
pub use values::{Output, Params, Scalar, Value, ValueType};

/// An engine's share of all this.
#[derive(Default)]
pub(crate) struct Calls {
    lanes: lanes::Lanes,
    pub hosts: hosts::Hosts,
    heap: memory::Heap,
    workers: std::sync::Arc<pending::Workers>,
}

/// Nothing that these locks guard is left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
