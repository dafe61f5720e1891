//! Shows libgcc's unwinder the program's frames, by standing in for its search for an FDE.

use std::ffi::c_void;
use std::slice;
use std::sync::atomic::AtomicU64;

use farjit_protocol::{RemoteAddr, unwind};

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
    let start = memory::start_of(layout::UNWIND_TABLE);
    // SAFETY: the table is mapped for good and page-aligned, and `find` only loads from it.
    let table = unsafe { slice::from_raw_parts(start.cast::<AtomicU64>(), layout::UNWIND_TABLE.len() / 8) };
    match unwind::find(table, RemoteAddr(pc as u64)) {
        Some(frame) => {
            *bases = Bases { text: 0, data: 0, function: frame.code.0 as usize };
            frame.fde.0 as *const c_void
        }
        // SAFETY: this is the function that the caller meant to call, with its own arguments.
        None => unsafe { _Unwind_Find_FDE(pc, bases) },
    }
}
