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

/// A range of the executor's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub start: RemoteAddr,
    pub size: u64,
}

impl Region {
    pub fn end(self) -> RemoteAddr {
        self.start.offset(self.size)
    }

    /// How far into the region `size` bytes at `address` lie, if they are all inside it.
    pub fn offset_of(self, address: RemoteAddr, size: u64) -> Option<u64> {
        let offset = address.0.checked_sub(self.start.0)?;
        (offset.checked_add(size)? <= self.size).then_some(offset)
    }
}
