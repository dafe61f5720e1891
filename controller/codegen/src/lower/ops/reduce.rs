//! Folding a vector's lanes into one, and memory accesses under a mask.

use farjit_ir::Type;

use super::{Address, Emitter};
use crate::lower::repr::{Repr, Val};

impl Emitter<'_> {
    /// Combines the lanes in whatever order is quickest.
    pub fn reduce(&self, x: &Val, combine: impl Fn(&Val, &Val) -> Val) -> Val {
        let simd = match self.repr(x.ty) {
            Repr::Simd(simd) if simd.lanes.is_power_of_two() && !simd.is_mask() && !simd.is_soft() => simd,
            _ => return self.reduce_in_order(self.lane(x, 0), x, 1, combine),
        };
        let mut lanes = simd.lanes.min(simd.lanes_per_part());
        let register =
            self.types.vector(simd.element, simd.lanes_per_part()).expect("a register's worth is a valid type");
        let mut folded =
            x.parts[1..].iter().fold(Val::new(register, x.one()), |x, &y| combine(&x, &Val::new(register, y)));
        while lanes > 1 {
            lanes /= 2;
            let distance = (lanes * simd.lane.bytes()) as u8;
            let picks = std::array::from_fn(|byte| byte as u8 ^ distance);
            folded = combine(&folded, &folded.map(|part| self.b.shuffle(part, part, picks)));
        }
        self.lane(&folded, 0)
    }

    /// Combines `start` with each lane from `first` on.
    pub fn reduce_in_order(&self, start: Val, x: &Val, first: u32, combine: impl Fn(&Val, &Val) -> Val) -> Val {
        (first..self.types.lanes(x.ty).unwrap_or(1)).fold(start, |sum, at| combine(&sum, &self.lane(x, at)))
    }

    /// Loads the lanes that `mask` enables from `place(lane)`, and takes the others from `fallback`.
    pub fn masked_load(&self, mask: &Val, fallback: &Val, mut place: impl FnMut(u32, &Val) -> Address) -> Val {
        let element = self.types.scalar(fallback.ty);
        let lanes = (0..self.types.lanes(mask.ty).unwrap_or(1)).map(|at| {
            let enabled = self.lane(mask, at);
            let from = place(at, &enabled);
            let load = || self.load(element, from).parts.to_vec();
            Val::of(element, self.b.when(enabled.one(), &self.lane(fallback, at).parts, load))
        });
        self.join_lanes(fallback.ty, lanes)
    }

    /// Stores the lanes that `mask` enables at `place(lane)`.
    pub fn masked_store(&self, mask: &Val, x: &Val, mut place: impl FnMut(u32, &Val) -> Address) {
        for at in 0..self.types.lanes(mask.ty).unwrap_or(1) {
            let enabled = self.lane(mask, at);
            let to = place(at, &enabled);
            self.b.when(enabled.one(), &[], || {
                self.store(to, &self.lane(x, at));
                Vec::new()
            });
        }
    }

    /// The places of lanes that are packed from `start` on, leaving no room for those that are not enabled.
    pub fn packed_places(&self, start: &Val, vector: Type) -> impl FnMut(u32, &Val) -> Address {
        let size = self.types[self.types.scalar(vector)].size as i64;
        let mut next = start.one();
        move |_, enabled| {
            let after = self.b.select(enabled.one(), self.b.offset(next, size), next);
            Address::at(std::mem::replace(&mut next, after))
        }
    }
}
