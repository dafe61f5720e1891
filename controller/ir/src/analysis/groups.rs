//! Items gathered by a small key, in linear time and two allocations.

use std::ops::Index;

/// Indexing by a key gives its items in their first order.
pub(crate) struct Groups<T> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T: Copy> Groups<T> {
    /// Every key is less than `keys`.
    pub fn new(keys: usize, pairs: &[(u32, T)]) -> Self {
        let Some(&(_, filler)) = pairs.first() else { return Self { starts: Vec::new(), items: Vec::new() } };
        let mut starts = vec![0; keys + 1];
        pairs.iter().for_each(|&(key, _)| starts[key as usize] += 1);
        let mut total = 0;
        for start in &mut starts {
            total += *start;
            *start = total;
        }
        let mut items = vec![filler; pairs.len()];
        for &(key, item) in pairs.iter().rev() {
            starts[key as usize] -= 1;
            items[starts[key as usize] as usize] = item;
        }
        Self { starts, items }
    }
}

impl<T> Index<usize> for Groups<T> {
    type Output = [T];

    #[inline]
    fn index(&self, key: usize) -> &[T] {
        match self.starts.get(key..key + 2) {
            Some(&[start, end]) => &self.items[start as usize..end as usize],
            _ => &[],
        }
    }
}
