//! Packs either tier's machine code into an artifact, with its thunks, unwind data and exception table.

use farjit_link::{Artifact, Relocation, RelocationKind, Section, SectionKind, SymbolRef, Target};
use rustc_hash::FxHashMap;

use super::lsda::{self, LandingSite};
use super::unwind::{self, Prologue};
use crate::{Clif, Name};

const CODE_ALIGN: u64 = 16;
const INT3: u8 = 0xcc;
const LEA: u8 = 0x8d;

/// The symbols of one artifact, each listed once.
#[derive(Default)]
pub struct Symbols {
    list: Vec<SymbolRef>,
    indices: FxHashMap<SymbolRef, u32>,
}

impl Symbols {
    pub fn target(&mut self, symbol: SymbolRef) -> Target {
        Target::Symbol(*self.indices.entry(symbol).or_insert_with(|| {
            self.list.push(symbol);
            self.list.len() as u32 - 1
        }))
    }
}

/// What a tier learns about a function's code while it makes it.
#[derive(Default)]
pub struct Output {
    pub prologue: Prologue,
    /// In order of address.
    pub landing_sites: Vec<LandingSite>,
    symbols: Symbols,
    relocations: Vec<Relocation>,
    /// The field, the kind of reference and the thunk.
    thunk_uses: Vec<(u32, RelocationKind, u32)>,
}

impl Output {
    pub fn clear(&mut self) {
        self.prologue.saved.clear();
        self.landing_sites.clear();
        self.symbols.list.clear();
        self.symbols.indices.clear();
        self.relocations.clear();
        self.thunk_uses.clear();
    }

    /// Points the 32-bit field at `offset`, which ends its instruction, at `name`.
    pub fn refer(&mut self, offset: u32, kind: RelocationKind, name: Name) {
        match name {
            Name::Symbol(symbol) => {
                let target = self.symbols.target(symbol);
                self.relocations.push(Relocation { offset, kind, target, addend: -4 });
            }
            Name::Thunk(index) => self.thunk_uses.push((offset, kind, index)),
        }
    }

    /// Makes the artifact. `extra` become the sections from 1 on.
    pub fn finish(&mut self, clif: &Clif, body: &[u8], align: u64, extra: impl Iterator<Item = Section>) -> Artifact {
        let code = self.append_thunks(clif, body);
        let mut sections = Vec::with_capacity(5);
        sections.push(Section::new(SectionKind::Code, align.max(CODE_ALIGN), code, self.relocations.clone()));
        sections.extend(extra);

        let length = body.len() as u32;
        let handler = clif.exceptions.as_ref().filter(|_| !self.landing_sites.is_empty()).map(|exceptions| {
            sections.push(lsda::section(exceptions, &self.landing_sites, length, &mut self.symbols));
            let table = Target::Section(sections.len() as u32 - 1);
            unwind::Handler { personality: self.symbols.target(exceptions.personality), table }
        });
        sections.push(unwind::section(&self.prologue, length, handler));
        Artifact { sections, symbols: self.symbols.list.clone() }
    }

    fn append_thunks(&mut self, clif: &Clif, body: &[u8]) -> Vec<u8> {
        let mut code = body.to_vec();
        if self.thunk_uses.is_empty() {
            return code;
        }
        let mut starts = vec![None; clif.thunks.len()];
        for (field, kind, index) in std::mem::take(&mut self.thunk_uses) {
            let start = *starts[index as usize].get_or_insert_with(|| {
                let thunk = &clif.thunks[index as usize];
                code.resize(code.len().next_multiple_of(CODE_ALIGN as usize), INT3);
                let start = code.len() as u32;
                code.extend_from_slice(&thunk.code);
                for &(offset, symbol) in &thunk.branches {
                    self.refer(start + offset, RelocationKind::Branch32, Name::Symbol(symbol));
                }
                start
            });
            let at = field as usize;
            if kind == RelocationKind::GotRelative32 {
                code[at - 2] = LEA;
            }
            code[at..at + 4].copy_from_slice(&(start - (field + 4)).to_le_bytes());
        }
        code
    }
}
