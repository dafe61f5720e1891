//! Hands out the executor's arenas.

use farjit_protocol::x86_64::BlockSource;
use farjit_protocol::{Handshake, Region, RemoteAddr};

use crate::{Error, Result};

#[derive(Clone)]
pub(super) struct Arena {
    pub region: Region,
    used: u64,
    holds: &'static str,
}

impl Arena {
    pub fn new(region: Region, holds: &'static str) -> Self {
        Self { region, used: 0, holds }
    }

    /// The first address that is still free.
    pub fn top(&self) -> RemoteAddr {
        self.region.start.offset(self.used)
    }

    pub fn take(&mut self, size: u64, align: u64) -> Result<RemoteAddr> {
        let start = self.top().0.checked_next_multiple_of(align).map(RemoteAddr);
        let offset = start.and_then(|start| self.region.offset_of(start, size)).ok_or(Error::Full(self.holds))?;
        self.used = offset + size;
        Ok(self.region.start.offset(offset))
    }
}

pub(super) struct Memory {
    pub code: Arena,
    pub read_only: Arena,
    pub zero: Arena,
    pub counters: Arena,
    pub page_size: u64,
    data: Arena,
    /// Whether no code can have written to the last page of data yet.
    top_page_is_clean: bool,
    loading: bool,
}

impl Memory {
    pub fn new(executor: &Handshake) -> Self {
        let arenas = &executor.arenas;
        Self {
            code: Arena::new(arenas.code, "code"),
            read_only: Arena::new(arenas.read_only, "read-only data"),
            zero: Arena::new(arenas.zero, "zeroed data"),
            counters: Arena::new(arenas.counters, "counters"),
            page_size: executor.target.page_size,
            data: Arena::new(arenas.data, "writable data"),
            top_page_is_clean: false,
            loading: false,
        }
    }

    pub fn begin_load(&mut self) {
        self.loading = true;
    }

    pub fn end_load(&mut self) {
        (self.loading, self.top_page_is_clean) = (false, false);
    }

    /// Writes are lost on a private page that the program has dirtied, so only data loaded together shares pages.
    pub fn data(&mut self, size: u64, align: u64) -> Result<RemoteAddr> {
        let start = self.data.take(size, if self.top_page_is_clean { align } else { align.max(self.page_size) })?;
        self.top_page_is_clean = self.loading;
        Ok(start)
    }

    pub fn data_top(&self) -> RemoteAddr {
        self.data.top()
    }
}

impl BlockSource for Memory {
    fn code(&mut self, size: u64, align: u64) -> Option<RemoteAddr> {
        self.code.take(size, align).ok()
    }

    fn read_only(&mut self, size: u64, align: u64) -> Option<RemoteAddr> {
        self.read_only.take(size, align).ok()
    }
}
