//! Sets glibc's allocator up for a process that grows fast and lives briefly, where page faults are the main cost.

use std::hint::black_box;

/// How much a heap grows by at a time, and the size from which a block gets a mapping of its own.
const STEP: usize = 32 << 20;
const HUGE_PAGE: usize = 2 << 20;
/// Below this much input, clearing a huge page takes longer than the faults that it saves.
const LARGE_INPUT: usize = 128 << 10;

/// Call it before there is much on the heap.
pub fn prepare(input_bytes: usize) {
    if input_bytes < LARGE_INPUT {
        return;
    }
    // SAFETY: these only set thresholds, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_TOP_PAD, STEP as i32);
        libc::mallopt(libc::M_MMAP_THRESHOLD, STEP as i32);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 * STEP as i32);
    }
    // This block is never touched. It makes the heap grow, and then keeps later blocks off the part before a boundary.
    let mut filler = black_box(Vec::<u8>::with_capacity(2 * HUGE_PAGE));
    let start = filler.as_ptr().addr();
    let boundary = start.next_multiple_of(HUGE_PAGE);
    // SAFETY: the advice changes no contents, and is refused for whatever part of the range is not mapped.
    unsafe { libc::madvise(filler.as_mut_ptr().with_addr(boundary).cast(), STEP, libc::MADV_HUGEPAGE) };
    filler.shrink_to(boundary - start);
    std::mem::forget(black_box(filler));
}
