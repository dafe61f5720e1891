//! What an executor notes about a fatal signal before it dies. Any of it may be false.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::RemoteAddr;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CrashRecord {
    /// The signal's `si_code`, which is positive if the kernel raised it for a fault.
    pub code: i32,
    /// Its `si_addr`, which means something only for a fault.
    pub address: RemoteAddr,
    pub is_stack_overflow: bool,
    /// Innermost first, and at most [`Self::MOST_FRAMES`].
    pub frames: Vec<StackFrame>,
    /// Whether the executor could read no more than the controller can, on the same machine, so that the paths of its
    /// libraries are fit to be opened. Only a local supervisor sets it, and it crosses no socket.
    #[serde(skip)]
    pub has_local_paths: bool,
}

impl CrashRecord {
    pub const MOST_FRAMES: usize = 256;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackFrame {
    /// An address within the instruction that faulted, or within the call that has yet to return.
    pub address: RemoteAddr,
    pub library: Option<LibraryPlace>,
}

/// What the dynamic loader knows of an address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LibraryPlace {
    pub path: ByteBuf,
    /// Where the library's first segment lies.
    pub base: RemoteAddr,
    /// The exported function around the address, or nothing.
    pub symbol: ByteBuf,
}
