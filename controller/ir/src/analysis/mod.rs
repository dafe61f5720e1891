//! Facts about a body.

mod callees;
mod calls;
mod cfg;
mod dominators;
mod frontiers;
mod groups;
mod lifetimes;
mod offsets;
mod stack;

pub use callees::likely_callees;
pub(crate) use calls::MemoryCall;
pub use cfg::Cfg;
pub(crate) use frontiers::dominance_frontiers;
pub(crate) use groups::Groups;
pub(crate) use offsets::constant_offset;
pub use stack::StackLayout;
pub(crate) use stack::fixed_size;
