//! Where each part lies in the executor's span of memory, which both processes work out alike.
//!
//! The sealed file comes first, then the shared file, then anonymous memory. The span leaves 400 MiB of
//! a 32-bit displacement's reach for the libraries on either side of it.

use std::ops::Range;

use farjit_protocol::{Arenas, Region, RemoteAddr};

const MIB: usize = 1 << 20;
const MAX_TRAMPOLINES: usize = 2 * MIB;
pub(crate) const PAGE_SIZE: usize = 4096;

pub(crate) type Part = Range<usize>;

const fn after(previous: Part, size: usize) -> Part {
    previous.end..previous.end + size
}

pub(crate) const CODE: Part = 0..256 * MIB;
pub(crate) const UNWIND_TABLE: Part = after(CODE, 32 * MIB);
pub(crate) const ANSWERS: Part = after(UNWIND_TABLE, 8 * MAX_TRAMPOLINES);
pub(crate) const READ_ONLY: Part = after(ANSWERS, 256 * MIB);
pub(crate) const DATA: Part = after(READ_ONLY, 256 * MIB);
pub(crate) const ENTERED: Part = after(DATA, MAX_TRAMPOLINES);
pub(crate) const MAILBOX: Part = after(ENTERED, 4 * PAGE_SIZE);
pub(crate) const CRASH: Part = after(MAILBOX, 8 * PAGE_SIZE);
pub(crate) const LANES: Part = after(CRASH, 4 * MIB);
pub(crate) const COUNTERS: Part = after(LANES, 62 * MIB);
/// Variables that the executor supplies to the program, whose code expects them nearby.
pub(crate) const NEAR_DATA: Part = after(COUNTERS, PAGE_SIZE);
pub(crate) const ZERO: Part = after(NEAR_DATA, 768 * MIB);

/// Only the supervisor can write this file.
pub(crate) const SEALED_FILE: Part = CODE.start..DATA.end;
pub(crate) const SHARED_FILE: Part = ENTERED.start..COUNTERS.end;
pub(crate) const SPAN: Part = 0..ZERO.end;

pub(crate) fn region(base: RemoteAddr, part: Part) -> Region {
    Region { start: base.offset(part.start as u64), size: part.len() as u64 }
}

pub(crate) fn arenas(base: RemoteAddr) -> Arenas {
    Arenas {
        code: region(base, CODE),
        read_only: region(base, READ_ONLY),
        data: region(base, DATA),
        zero: region(base, ZERO),
        counters: region(base, COUNTERS),
        unwind_table: region(base, UNWIND_TABLE),
    }
}
