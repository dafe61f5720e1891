//! The table in which the executor's unwinder finds a function's `.eh_frame` record.
//!
//! It is an eight-byte count and then [`Entry`]s, sorted by address. Entries are only appended, and the
//! count is stored after them, so the unwinder needs no lock.

use crate::{Arenas, RemoteAddr, Writes};

/// Where the entries start in the table.
pub const ENTRIES_OFFSET: u64 = 8;

/// Offsets are from the start of the code arena.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Entry {
    pub start: u32,
    pub end: u32,
    pub fde: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UnwindTableError {
    #[error("the executor's unwind table is full")]
    Full,
    #[error("unwind data for the code at {0:?} is out of order or outside the arenas")]
    Misplaced(RemoteAddr),
}

/// The controller's end of the table. Its batches must be applied in the order they were made.
#[derive(Debug)]
pub struct UnwindTable {
    arenas: Arenas,
    count: u64,
    last_end: u32,
}

impl UnwindTable {
    pub fn new(arenas: &Arenas) -> Self {
        Self { arenas: *arenas, count: 0, last_end: 0 }
    }

    /// Says that the FDE at `fde`, in any arena, covers `size` bytes of code, which must lie above
    /// all code appended so far. Call this before adding the stores that make the code reachable.
    pub fn append(
        &mut self,
        code: RemoteAddr,
        size: u64,
        fde: RemoteAddr,
        writes: &mut Writes,
    ) -> Result<(), UnwindTableError> {
        let entry = self.entry(code, size, fde).ok_or(UnwindTableError::Misplaced(code))?;
        let table = self.arenas.unwind_table;
        let at = table.start.offset(ENTRIES_OFFSET + self.count * size_of::<Entry>() as u64);
        table.offset_of(at, size_of::<Entry>() as u64).ok_or(UnwindTableError::Full)?;
        writes.put(at, [entry.start, entry.end, entry.fde].map(u32::to_le_bytes).as_flattened());
        self.count += 1;
        self.last_end = entry.end;
        writes.store_u64(table.start, self.count);
        Ok(())
    }

    fn entry(&self, code: RemoteAddr, size: u64, fde: RemoteAddr) -> Option<Entry> {
        let start = self.arenas.code.offset_of(code, size)?;
        let entry = Entry {
            start: start.try_into().ok()?,
            end: (start + size).try_into().ok()?,
            fde: fde.0.checked_sub(self.arenas.code.start.0)?.try_into().ok()?,
        };
        (entry.start >= self.last_end).then_some(entry)
    }
}
