//! Changes to modules and bodies: farjit's own, and the way to add a client's.

mod gc;
pub mod incremental;
mod list;
mod promote;

pub use gc::GcRuntime;
pub use list::{Pass, Passes};
pub use promote::promote_allocas;
