//! The table in which the executor's unwinder finds a function's `.eh_frame` record.
//!
//! Each page of code hashes to a list, which has an entry for every function that touches the page. The controller
//! links entries in and out with single stores, so the unwinder needs no lock. An entry may be reused while a search
//! is passing through it, so each removal is counted, and a search that sees the count change starts again.
//!
//! The table is 64-bit words: that count, the 32-bit heads of the lists, and the entries. An entry holds the start of
//! the code, the address of its FDE, and in 32 bits each the code's size and the next entry. Entries count from one.

use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicU64, fence};

use crate::{Region, RemoteAddr, Writes};

const PAGE_BITS: u32 = 12;
const LISTS: u64 = 1 << 14;
const HEADS: u64 = 8;
const ENTRIES: u64 = HEADS + 4 * LISTS;
const ENTRY_SIZE: u64 = 24;
const NEXT: u64 = 20;
const NONE: u32 = 0;

/// A function, or any range of code with an FDE of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub code: RemoteAddr,
    pub size: u32,
    pub fde: RemoteAddr,
}

/// The frame that covers `pc`. The table may be read-only, and may change meanwhile.
pub fn find(table: &[AtomicU64], pc: RemoteAddr) -> Option<Frame> {
    // Only relaxed loads are sure not to write.
    let read = |offset: u64| {
        let word = table.get(offset as usize / 8).map_or(0, |word| word.load(Relaxed));
        fence(Acquire);
        word >> (offset % 8 * 8)
    };
    loop {
        let removals = read(0);
        let mut next = read(head_offset(pc.0 >> PAGE_BITS)) as u32;
        while read(0) == removals {
            if next == NONE {
                return None;
            }
            let [code, fde, rest] = [0, 8, 16].map(|field| read(entry_offset(next) + field));
            let size = rest as u32;
            if pc.0.wrapping_sub(code) < size.into() && read(0) == removals {
                return Some(Frame { code: RemoteAddr(code), size, fde: RemoteAddr(fde) });
            }
            next = (rest >> 32) as u32;
        }
    }
}

fn head_offset(page: u64) -> u64 {
    HEADS + 4 * (page % LISTS)
}

fn entry_offset(entry: u32) -> u64 {
    ENTRIES + u64::from(entry - 1) * ENTRY_SIZE
}

/// One entry that [`UnwindTable::insert`] made.
#[derive(Debug)]
pub struct Listing(u32);

#[derive(Clone, Copy, Debug, Default)]
struct Links {
    page: u64,
    previous: u32,
    next: u32,
}

/// The controller's end of the table. Its batches must be applied in the order they were made.
#[derive(Debug)]
pub struct UnwindTable {
    table: Region,
    /// By list, counting round from the first that was used, since code mostly follows on from there.
    heads: Vec<u32>,
    first_page: Option<u64>,
    /// By entry. The first takes the stores that are meant for no entry.
    links: Vec<Links>,
    free: Vec<u32>,
    removals: u64,
}

impl UnwindTable {
    pub fn new(table: Region) -> Self {
        Self {
            table,
            heads: Vec::new(),
            first_page: None,
            links: vec![Links::default()],
            free: Vec::new(),
            removals: 0,
        }
    }

    /// Lists a frame, and adds its entries to `listings`. Call this before adding the stores that make the code
    /// reachable. `None` means that the table is full.
    pub fn insert(&mut self, frame: Frame, listings: &mut Vec<Listing>, writes: &mut Writes) -> Option<()> {
        let last = frame.code.0.checked_add(u64::from(frame.size).saturating_sub(1))?;
        for page in (frame.code.0 >> PAGE_BITS..=last >> PAGE_BITS).take(LISTS as usize) {
            let entry = self.vacant_entry()?;
            let next = std::mem::replace(self.head(page), entry);
            self.links[entry as usize] = Links { page, previous: NONE, next };
            self.links[next as usize].previous = entry;
            let words = [frame.code.0, frame.fde.0, u64::from(frame.size) | u64::from(next) << 32];
            writes.put(self.table.start.offset(entry_offset(entry)), words.map(u64::to_le_bytes).as_flattened());
            writes.store_u32(self.table.start.offset(head_offset(page)), entry);
            listings.push(Listing(entry));
        }
        Some(())
    }

    /// Takes entries out. Apply `writes` before the next [`Self::insert`], which may reuse them.
    pub fn remove(&mut self, listings: Vec<Listing>, writes: &mut Writes) {
        for &Listing(entry) in &listings {
            let Links { page, previous, next } = self.links[entry as usize];
            self.links[next as usize].previous = previous;
            self.links[previous as usize].next = next;
            if previous == NONE {
                *self.head(page) = next;
            }
            let pointer = if previous == NONE { head_offset(page) } else { entry_offset(previous) + NEXT };
            writes.store_u32(self.table.start.offset(pointer), next);
            self.free.push(entry);
        }
        if !listings.is_empty() {
            self.removals += 1;
            writes.store_u64(self.table.start, self.removals);
        }
    }

    fn head(&mut self, page: u64) -> &mut u32 {
        let index = (page.wrapping_sub(*self.first_page.get_or_insert(page)) % LISTS) as usize;
        if index >= self.heads.len() {
            self.heads.resize(index + 1, NONE);
        }
        &mut self.heads[index]
    }

    fn vacant_entry(&mut self) -> Option<u32> {
        self.free.pop().or_else(|| {
            let entry = u32::try_from(self.links.len()).ok()?;
            (entry_offset(entry) + ENTRY_SIZE <= self.table.size).then(|| self.links.push(Links::default()))?;
            Some(entry)
        })
    }
}
