//! The functions that compiled code may call although its module does not declare them.
//!
//! They make up [`UnitId::RUNTIME`], whose symbol `n` is `NAMES[n]`. The list is fixed because the executor looks
//! them all up before the program starts: it cannot call `dlsym` from a signal handler.

use farjit_link::{SymbolRef, UnitId};

/// Names that begin with `farjit.` are the executor's own helpers.
pub const NAMES: &[&str] = &["memcpy", "memmove", "memset", "_Unwind_Resume", "__tls_get_addr", "farjit.hot"];

/// The symbol for one of [`NAMES`].
pub fn symbol(name: &str) -> Option<SymbolRef> {
    let index = NAMES.iter().position(|&listed| listed == name)?;
    Some(SymbolRef { unit: UnitId::RUNTIME, index: index as u32 })
}
