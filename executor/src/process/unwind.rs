//! Shows libgcc's unwinder the program's frames, by standing in for its search for an FDE.

use std::ffi::c_void;
use std::slice;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use farjit_protocol::unwind::{ENTRIES_OFFSET, Entry};

use super::memory;
use crate::layout;

/// What the pointers in an FDE may be relative to.
#[repr(C)]
pub(super) struct Bases {
    text: usize,
    data: usize,
    function: usize,
}

unsafe extern "C" {
    fn _Unwind_Find_FDE(pc: usize, bases: &mut Bases) -> *const c_void;
}

pub(super) extern "C" fn find_fde(pc: usize, bases: &mut Bases) -> *const c_void {
    let code = memory::start_of(layout::CODE);
    let offset = pc.wrapping_sub(code as usize);
    let entries = if offset < layout::CODE.len() { published_entries() } else { &[] };
    match entries.get(entries.partition_point(|entry| entry.end as usize <= offset)) {
        Some(entry) if entry.start as usize <= offset => {
            *bases = Bases { text: 0, data: 0, function: code as usize + entry.start as usize };
            code.wrapping_add(entry.fde as usize).cast()
        }
        // SAFETY: this is the function that the caller meant to call, with its own arguments.
        _ => unsafe { _Unwind_Find_FDE(pc, bases) },
    }
}

fn published_entries() -> &'static [Entry] {
    let table = memory::start_of(layout::UNWIND_TABLE);
    // SAFETY: the table is mapped for good, and the controller never changes the entries that it has counted.
    unsafe {
        let count = (*table.cast::<AtomicU64>()).load(Relaxed);
        fence(Acquire);
        slice::from_raw_parts(table.add(ENTRIES_OFFSET as usize).cast(), count as usize)
    }
}
