//! Addresses in the executor.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An address in the executor. Only the executor turns one into a pointer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RemoteAddr(pub u64);

impl RemoteAddr {
    /// Wraps, as the CPU's own arithmetic does: the executor chose the base, and may have lied.
    pub fn offset(self, by: u64) -> Self {
        Self(self.0.wrapping_add(by))
    }
}

impl fmt::Debug for RemoteAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
