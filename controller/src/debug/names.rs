//! Makes symbols and paths fit to be shown. They come from modules and executors, which may be hostile.

use std::fmt::{self, Write};

use cpp_demangle::{DemangleOptions, Symbol};

/// A short mangled name can stand for a text of any length.
const LONGEST: usize = 4096;

/// A symbol as its C++ or Rust source spells it. Any other is left as it is.
pub fn demangle(symbol: &str) -> String {
    let mut text = Bounded(String::new());
    let written = match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => write!(text, "{rust:#}").ok(),
        Err(_) if symbol.starts_with("_Z") => Symbol::new(symbol.as_bytes())
            .ok()
            .and_then(|parsed| parsed.structured_demangle(&mut text, &DemangleOptions::new()).ok()),
        Err(_) => None,
    };
    printable(written.map_or(symbol, |()| &text.0))
}

/// One line of bounded length, with nothing that a terminal would act on.
pub fn printable(text: &str) -> String {
    text.chars().take(LONGEST).map(|c| if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }).collect()
}

struct Bounded(String);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > LONGEST { Err(fmt::Error) } else { self.0.write_str(text) }
    }
}
