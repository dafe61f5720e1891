//! Facts about a body.

mod callees;
mod cfg;
mod dominators;

pub use callees::likely_callees;
pub use cfg::Cfg;
