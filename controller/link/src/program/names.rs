//! The text of every name in one pool, and an index of those that units share.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::imports::Import;
use super::unit::Usage;
use crate::SymbolRef;

/// Some text in [`Names`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    start: u32,
    len: u32,
}

impl Span {
    pub fn part(self, start: usize, len: usize) -> Self {
        Self { start: self.start + start as u32, len: len as u32 }
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NameId(u32);

impl NameId {
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// What the program as a whole knows of one name.
pub(crate) struct Name {
    pub text: Span,
    pub definition: Option<SymbolRef>,
    /// The first archive member that defines it.
    pub member: Option<u32>,
    pub referenced: bool,
    /// Referenced other than weakly.
    pub required: bool,
    /// Some unit declares it hidden.
    pub hidden: bool,
    pub usage: Usage,
    /// Its value if no unit defines it.
    pub import: Option<Import>,
    /// A comdat group of this name has been kept.
    pub has_group: bool,
    same_hash: Option<NameId>,
}

#[derive(Default)]
pub(crate) struct Names {
    text: Vec<u8>,
    entries: Vec<Name>,
    by_hash: FxHashMap<u64, NameId>,
}

impl Names {
    /// Fails once the names outgrow what a [`Span`] can address.
    pub fn store(&mut self, text: &[u8]) -> Result<Span, &'static str> {
        let end = u32::try_from(self.text.len() + text.len()).map_err(|_| "more than 4 GiB of symbol names")?;
        self.text.extend_from_slice(text);
        Ok(Span { start: end - text.len() as u32, len: text.len() as u32 })
    }

    pub fn text(&self, span: Span) -> &[u8] {
        &self.text[span.start as usize..][..span.len as usize]
    }

    pub fn reserve(&mut self, more: usize) {
        self.entries.reserve(more);
        self.by_hash.reserve(more);
    }

    pub fn find(&self, text: &[u8]) -> Option<NameId> {
        self.search(self.by_hash.get(&FxBuildHasher.hash_one(text)).copied(), text)
    }

    fn search(&self, first: Option<NameId>, text: &[u8]) -> Option<NameId> {
        std::iter::successors(first, |&id| self[id].same_hash).find(|&id| self.text(self[id].text) == text)
    }

    pub fn intern(&mut self, span: Span) -> NameId {
        let hash = FxBuildHasher.hash_one(self.text(span));
        let same_hash = self.by_hash.get(&hash).copied();
        if let Some(id) = self.search(same_hash, self.text(span)) {
            return id;
        }
        let id = NameId(self.entries.len() as u32);
        self.entries.push(Name {
            text: span,
            definition: None,
            member: None,
            referenced: false,
            required: false,
            hidden: false,
            usage: Usage::Unknown,
            import: None,
            has_group: false,
            same_hash,
        });
        self.by_hash.insert(hash, id);
        id
    }

    pub fn iter(&self) -> impl Iterator<Item = (NameId, &Name)> {
        (0..).map(NameId).zip(&self.entries)
    }
}

impl std::ops::Index<NameId> for Names {
    type Output = Name;

    fn index(&self, id: NameId) -> &Name {
        &self.entries[id.index()]
    }
}

impl std::ops::IndexMut<NameId> for Names {
    fn index_mut(&mut self, id: NameId) -> &mut Name {
        &mut self.entries[id.index()]
    }
}
