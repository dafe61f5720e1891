//! Names, and tables keyed by them.

use std::borrow::Cow;

use rustc_hash::FxHashMap;

/// What follows a sigil. `%1` and `%"1"` differ.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Name<'a> {
    Number(u32),
    Text(Cow<'a, [u8]>),
}

impl Name<'_> {
    /// What a definition with no name has. It takes the next number.
    pub const NONE: Self = Self::Text(Cow::Borrowed(&[]));

    /// Empty for a number.
    pub fn text(&self) -> &[u8] {
        match self {
            Self::Number(_) => &[],
            Self::Text(text) => text,
        }
    }

    pub fn into_owned(self) -> Name<'static> {
        match self {
            Self::Number(number) => Name::Number(number),
            Self::Text(text) => Name::Text(text.into_owned().into()),
        }
    }
}

/// Gives out the numbers of unnamed definitions, which must rise but may leave gaps.
#[derive(Default)]
pub(super) struct Numbering {
    next: u64,
}

impl Numbering {
    /// The name that a definition written with `name` gets, or else the least number that it could have had.
    #[inline(always)]
    pub fn assign<'a>(&mut self, name: Name<'a>) -> Result<Name<'a>, u64> {
        let number = match name {
            Name::Number(number) if u64::from(number) < self.next => return Err(self.next),
            Name::Number(number) => number,
            Name::Text(text) if text.is_empty() => u32::try_from(self.next).map_err(|_| self.next)?,
            Name::Text(_) => return Ok(name),
        };
        self.next = u64::from(number) + 1;
        Ok(Name::Number(number))
    }
}

/// A map from numbers that are nearly always small and dense.
#[derive(Clone)]
pub(super) struct NumberMap<T> {
    dense: Vec<Option<T>>,
    /// Bounds `dense`, so that one large number cannot claim much memory.
    dense_limit: usize,
    sparse: FxHashMap<u32, T>,
}

impl<T: Copy> NumberMap<T> {
    /// For the numbers defined in `bytes` bytes of text.
    pub fn for_text(bytes: usize) -> Self {
        Self { dense: Vec::new(), dense_limit: bytes / 16, sparse: FxHashMap::default() }
    }

    #[inline(always)]
    pub fn get(&self, number: u32) -> Option<T> {
        match self.dense.get(number as usize) {
            Some(&item) => item,
            None => self.get_sparse(number),
        }
    }

    #[inline(never)]
    fn get_sparse(&self, number: u32) -> Option<T> {
        self.sparse.get(&number).copied()
    }

    /// Returns what was there.
    #[inline(always)]
    pub fn insert(&mut self, number: u32, item: T) -> Option<T> {
        match self.dense.get_mut(number as usize) {
            Some(slot) => slot.replace(item),
            None => self.insert_beyond(number, item),
        }
    }

    #[inline(never)]
    fn insert_beyond(&mut self, number: u32, item: T) -> Option<T> {
        let index = number as usize;
        if index >= self.dense_limit {
            return self.sparse.insert(number, item);
        }
        self.dense.resize((2 * index + 64).min(self.dense_limit), None);
        self.dense[index].replace(item)
    }
}

#[derive(Clone)]
pub(super) struct NameMap<'a, T> {
    pub numbers: NumberMap<T>,
    texts: FxHashMap<Cow<'a, [u8]>, T>,
}

impl<'a, T: Copy> NameMap<'a, T> {
    pub fn for_text(bytes: usize) -> Self {
        Self { numbers: NumberMap::for_text(bytes), texts: FxHashMap::default() }
    }

    #[inline(always)]
    pub fn get(&self, name: &Name) -> Option<T> {
        match name {
            Name::Number(number) => self.numbers.get(*number),
            Name::Text(text) => self.texts.get(&**text).copied(),
        }
    }

    /// Returns what was there.
    #[inline(always)]
    pub fn insert(&mut self, name: Name<'a>, item: T) -> Option<T> {
        match name {
            Name::Number(number) => self.numbers.insert(number, item),
            Name::Text(text) => self.texts.insert(text, item),
        }
    }

    /// All but the numbered ones.
    pub fn named(&self) -> impl Iterator<Item = (&[u8], T)> {
        self.texts.iter().map(|(text, &item)| (&**text, item))
    }

    pub fn into_owned(self) -> NameMap<'static, T> {
        let texts = self.texts.into_iter().map(|(text, item)| (text.into_owned().into(), item)).collect();
        NameMap { numbers: self.numbers, texts }
    }
}
