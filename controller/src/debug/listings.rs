//! Prints functions as they pass through the compilers.

use std::io::{self, Write};

use farjit_codegen::{Clif, Name};
use farjit_ir::print;
use farjit_link::{Artifact, Program, SymbolRef};
use farjit_protocol::RemoteAddr;

use super::assembly;
use super::names::{demangle, printable};
use crate::engine::Engine;
use crate::load::Function;

/// A form that a function takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Stage {
    /// LLVM IR, as farjit has read it
    Ir,
    /// Cranelift IR: as it is lowered, and again with callees inlined when it is optimised
    Clif,
    /// Machine code, from either tier
    Asm,
}

impl Engine {
    /// Prints a function that has just been lowered.
    pub fn emit_lowered(&self, function: &Function, clif: &Clif) {
        if let Some(module) = function.unit.ir() {
            let text = || print::global(module, function.id()).unwrap_or_else(|error| error.to_string());
            self.emit(Stage::Ir, module.name(function.id()), || ("LLVM IR".into(), text()));
        }
        self.emit_clif(function, clif, "CLIF");
    }

    pub fn emit_clif(&self, function: &Function, clif: &Clif, what: &str) {
        self.emit(Stage::Clif, function.symbol_name(), || {
            let (state, mut text) = (self.state(), clif.function.to_string());
            for name in clif.function.params.user_named_funcs().values() {
                if let Name::Symbol(symbol) = name.into() {
                    text += &format!("; {name} is {}\n", symbol_name(state.linker.program(), symbol));
                }
            }
            (what.into(), text)
        });
    }

    pub(super) fn emit_assembly(&self, program: &Program, function: SymbolRef, artifact: &Artifact, at: RemoteAddr) {
        self.emit(Stage::Asm, program.name(function), || {
            let tier = if artifact.origins.is_empty() { "baseline" } else { "Cranelift" };
            (format!("{tier} code at {:#x}", at.0), assembly::listing(artifact, |symbol| symbol_name(program, symbol)))
        });
    }

    /// `listing` gives a heading and the text.
    fn emit(&self, stage: Stage, symbol: &[u8], listing: impl FnOnce() -> (String, String)) {
        let wanted = &self.options.debugging;
        if !wanted.emit.contains(&stage) {
            return;
        }
        let symbol = String::from_utf8_lossy(symbol);
        let (name, filter) = (demangle(&symbol), &wanted.emit_filter);
        if filter.is_empty() || filter.iter().any(|part| symbol.contains(part) || name.contains(part)) {
            let (heading, text) = listing();
            // One write, since several threads compile.
            _ = io::stderr().write_all(format!("; {name}: {heading}\n{text}\n").as_bytes());
        }
    }
}

fn symbol_name(program: &Program, symbol: SymbolRef) -> String {
    printable(&String::from_utf8_lossy(program.name(symbol)))
}
