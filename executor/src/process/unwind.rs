//! Shows libgcc's unwinder the program's frames, by standing in for its search for an FDE.

use std::ffi::c_void;
use std::slice;
use std::sync::atomic::AtomicU64;

use farjit_protocol::x86_64::has_pushed_id;
use farjit_protocol::{RemoteAddr, unwind};

use super::{memory, x86_64};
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
    let address = RemoteAddr(pc as u64);
    if let Some(frame) = unwind::find(table, address) {
        *bases = Bases { text: 0, data: 0, function: frame.code.0 as usize };
        return frame.fde.0 as *const c_void;
    }
    let Some(has_id) = has_pushed_id(address, read_code) else {
        // SAFETY: this is the function that the caller meant to call, with its own arguments.
        return unsafe { _Unwind_Find_FDE(pc, bases) };
    };
    // The stack is as it is on entry to one of these, which lends its record.
    let twin = if has_id { x86_64::resolver as *const () } else { x86_64::hot as *const () };
    // SAFETY: any address may be looked up.
    let fde = unsafe { _Unwind_Find_FDE(twin.addr(), bases) };
    bases.function = pc;
    fde
}

fn read_code(address: RemoteAddr) -> Option<[u8; 8]> {
    let code = layout::region(RemoteAddr(memory::start_of(layout::SPAN).addr() as u64), layout::CODE);
    // SAFETY: the bytes are in the code arena, all of which is mapped for good.
    code.offset_of(address, 8).map(|_| unsafe { (address.0 as *const [u8; 8]).read_volatile() })
}
