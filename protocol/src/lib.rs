//! Messages and shared memory between farjit's controller and executor.

mod address;
mod target;

pub use address::RemoteAddr;
pub use target::{CpuFeatures, TargetInfo};
