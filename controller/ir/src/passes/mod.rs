//! Changes to modules and bodies: farjit's own, and the way to add a client's.

mod list;
mod promote;

pub use list::{Pass, Passes};
pub use promote::promote_allocas;
