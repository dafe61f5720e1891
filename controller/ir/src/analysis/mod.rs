//! Facts about a body.

mod cfg;

pub use cfg::Cfg;
