//! Rewrites of one body.

mod promote;

pub use promote::promote_allocas;
