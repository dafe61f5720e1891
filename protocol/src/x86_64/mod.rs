//! Stubs and trampolines for x86-64, as writes for the executor's memory.
//!
//! A lazy function's one address is a [`Stub`], which at first leads to a [`Trampoline`]. The pools take
//! their memory in blocks from whoever lays out the arenas.

mod stubs;
mod trampolines;

pub use stubs::{Stub, Stubs};
pub use trampolines::{Trampoline, Trampolines};

use crate::RemoteAddr;

/// Hands out memory in the arenas. `None` means that the arena is full.
pub trait BlockSource {
    fn code(&mut self, size: u64, align: u64) -> Option<RemoteAddr>;
    fn read_only(&mut self, size: u64, align: u64) -> Option<RemoteAddr>;
}

const INT3: u8 = 0xcc;
const JMP_REL32: u8 = 0xe9;
const JMP_RIP_INDIRECT: [u8; 2] = [0xff, 0x25];

/// The 32-bit field that leads to `target` from an instruction that ends at `next`, if it reaches.
fn displacement(next: RemoteAddr, target: RemoteAddr) -> Option<[u8; 4]> {
    i32::try_from(target.0.wrapping_sub(next.0) as i64).ok().map(i32::to_le_bytes)
}
