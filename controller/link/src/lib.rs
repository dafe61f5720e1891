//! farjit's linker: artifacts, ELF objects, symbol rules, layout and relocation.
#![forbid(unsafe_code)]

mod artifact;

pub use artifact::*;
