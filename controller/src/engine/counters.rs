//! Reads the counters of baseline code. Across a link, one round trip serves many functions.

use std::time::Instant;

use farjit_link::SymbolRef;
use farjit_protocol::{Region, RemoteAddr};

use super::{Engine, State};

/// How far a copy reaches on each side of the function that it is made for. That is some thousands of functions.
const REACH: u64 = 128 << 10;

/// A copy of some of a remote executor's counters.
pub struct Snapshot {
    region: Region,
    bytes: Vec<u8>,
    asked: Instant,
}

impl Snapshot {
    fn get(&self, counters: Region) -> Option<&[u8]> {
        let start = self.region.offset_of(counters.start, counters.size)? as usize;
        self.bytes.get(start..start + counters.size as usize)
    }
}

impl State {
    /// A function's counters, if the last copy has them.
    pub(super) fn copied_counters(&self, function: SymbolRef) -> Option<Vec<u32>> {
        self.snapshot.as_ref()?.get(self.tiers.counters(function)?).map(words)
    }
}

fn words(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

impl Engine {
    /// Sees to it that `function`'s counters will be no older than `since`. The same copy holds those of its callees,
    /// and of the other functions that wait to be optimised.
    pub(super) fn refresh_counters(&self, function: SymbolRef, since: Instant) -> Option<()> {
        let state = self.executor.is_remote().then(|| self.state())?;
        let (own, all) = (state.tiers.counters(function)?, state.tiers.all_counters()?);
        if state.snapshot.as_ref().is_some_and(|snapshot| snapshot.asked >= since && snapshot.get(own).is_some()) {
            return Some(());
        }
        drop(state);
        let start = own.start.0.saturating_sub(REACH).max(all.start.0);
        let end = (own.start.0 + own.size).saturating_add(REACH).min(all.start.0 + all.size);
        let (region, asked) = (Region { start: RemoteAddr(start), size: end - start }, Instant::now());
        let bytes = self.read_counters(region)?;
        let snapshot = &mut self.state().snapshot;
        if snapshot.as_ref().is_none_or(|other| other.asked < asked) {
            *snapshot = Some(Snapshot { region, bytes, asked });
        }
        Some(())
    }

    /// A copy of the counters of a function's baseline code.
    pub(super) fn counters(&self, function: SymbolRef) -> Option<Vec<u32>> {
        let state = self.state();
        let (region, copied) = (state.tiers.counters(function)?, state.copied_counters(function));
        drop(state);
        copied.or_else(|| Some(words(&self.read_counters(region)?)))
    }

    fn read_counters(&self, Region { start, size }: Region) -> Option<Vec<u8>> {
        let mut bytes = vec![0; size as usize];
        self.executor.read_counters(start, &mut bytes).ok().map(|()| bytes)
    }
}
