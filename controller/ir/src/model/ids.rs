//! Typed indices, and the pools that hold lists.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub u32);

        impl $name {
            /// The id at this position in its table.
            #[inline]
            pub fn new(index: usize) -> Self {
                Self(index as u32)
            }

            /// Its position in its table.
            #[inline]
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }
    )*};
}

ids! {
    /// A type of one module. Equal types have equal ids.
    Type;
    /// A function, variable, alias or ifunc of one module.
    GlobalId;
    /// A comdat of one module.
    ComdatId;
    /// An argument, instruction result or constant of one body or initialiser.
    Value;
    /// A basic block of one body, counted in the order of definition. The entry is 0.
    Block;
    /// An instruction of one body.
    InstId;
    /// The details of one call in a body.
    CallId;
    /// The operation of one constant expression.
    ExprId;
}

/// A run of items in a [`Pool`].
#[derive(Debug, PartialEq, Eq)]
pub struct List<T> {
    start: u32,
    len: u32,
    item: PhantomData<T>,
}

impl<T> List<T> {
    /// A list of nothing, good for any pool.
    pub const EMPTY: Self = Self { start: 0, len: 0, item: PhantomData };

    /// How many items it has.
    pub fn len(self) -> usize {
        self.len as usize
    }

    /// Whether it has no items.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

impl<T> Clone for List<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for List<T> {}

/// Many short lists in one allocation.
#[derive(Clone, Debug)]
pub struct Pool<T>(Vec<T>);

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

/// Where a list that is being built in place begins.
#[derive(Clone, Copy)]
pub(crate) struct Mark(u32);

impl<T> Pool<T> {
    /// Adds a list, by which the pool can then be indexed.
    pub fn list(&mut self, items: impl IntoIterator<Item = T>) -> List<T> {
        let mark = self.mark();
        self.0.extend(items);
        self.since(mark)
    }

    /// Starts a list. No other list may be added to this pool until [`Self::since`] ends it.
    pub(crate) fn mark(&self) -> Mark {
        Mark(self.0.len() as u32)
    }

    pub(crate) fn reserve(&mut self, more: usize) {
        self.0.reserve(more);
    }

    pub(crate) fn push(&mut self, item: T) {
        self.0.push(item);
    }

    pub(crate) fn extend_from_slice(&mut self, items: &[T])
    where
        T: Copy,
    {
        self.0.extend_from_slice(items);
    }

    pub(crate) fn since(&self, mark: Mark) -> List<T> {
        List { start: mark.0, len: self.0.len() as u32 - mark.0, item: PhantomData }
    }

    /// Every item of every list.
    pub(crate) fn items_mut(&mut self) -> &mut [T] {
        &mut self.0
    }
}

impl<T> Index<List<T>> for Pool<T> {
    type Output = [T];

    #[inline]
    fn index(&self, list: List<T>) -> &[T] {
        &self.0[list.start as usize..][..list.len()]
    }
}

impl<T> IndexMut<List<T>> for Pool<T> {
    #[inline]
    fn index_mut(&mut self, list: List<T>) -> &mut [T] {
        &mut self.0[list.start as usize..][..list.len()]
    }
}
