//! A batch of changes to the executor's memory.

use serde::{Deserialize, Serialize};

use crate::{Region, RemoteAddr, TrampolineId};

/// Plain bytes, which are all written first, and then atomic stores in order, which publish them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Writes {
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    /// The address and length of each consecutive piece of `bytes`.
    spans: Vec<(RemoteAddr, usize)>,
    stores: Vec<Store>,
    answered: u32,
}

/// A store that running threads see whole or not at all. It must lie within one aligned eight-byte word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Store {
    U32(RemoteAddr, u32),
    U64(RemoteAddr, u64),
}

impl Writes {
    /// Adds a copy of `bytes`, and returns the copy so that relocations can be applied in place.
    pub fn put(&mut self, at: RemoteAddr, bytes: &[u8]) -> &mut [u8] {
        match self.spans.last_mut() {
            Some((start, length)) if start.offset(*length as u64) == at => *length += bytes.len(),
            _ if bytes.is_empty() => {}
            _ => self.spans.push((at, bytes.len())),
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        &mut self.bytes[start..]
    }

    /// Makes room for more bytes, which spares a large batch from being copied as it grows.
    pub fn reserve(&mut self, bytes: usize) {
        self.bytes.reserve(bytes);
    }

    pub fn put_zeros(&mut self, region: Region) {
        self.spans.push((region.start, region.size as usize));
        self.bytes.resize(self.bytes.len() + region.size as usize, 0);
    }

    pub fn store_u32(&mut self, at: RemoteAddr, value: u32) {
        self.stores.push(Store::U32(at, value));
    }

    pub fn store_u64(&mut self, at: RemoteAddr, value: u64) {
        self.stores.push(Store::U64(at, value));
    }

    pub fn is_empty(&self) -> bool {
        self.spans.is_empty() && self.stores.is_empty()
    }

    /// Empties the batch and keeps its buffers.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.stores.clear();
        self.answered = 0;
    }

    /// The plain writes. A decoded batch whose spans overrun its bytes ends early.
    pub fn spans(&self) -> impl Iterator<Item = (RemoteAddr, &[u8])> {
        let mut rest = self.bytes.as_slice();
        self.spans.iter().map_while(move |&(at, length)| Some((at, rest.split_off(..length)?)))
    }

    pub fn stores(&self) -> &[Store] {
        &self.stores
    }

    /// A bit for the [`TrampolineId::group`] of each trampoline that this batch answers.
    pub fn answered_groups(&self) -> u32 {
        self.answered
    }

    pub(crate) fn note_answer(&mut self, trampoline: TrampolineId) {
        self.answered |= 1 << trampoline.group();
    }
}
