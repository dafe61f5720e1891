//! Starts a program with the code that its earlier runs used, and saves this run's for the next.

use farjit_link::{Artifact, SymbolRef, UnitId};
use rustc_hash::FxHashMap;

use super::tiering::install;
use super::{Engine, State};
use crate::cache::{Saved, Session};
use crate::compile::Code;
use crate::load::Modules;
use crate::stats::Count;

/// A batch of this many functions is small enough for its buffer to stay in the CPU's cache.
const BATCH: usize = 64;

/// What the cache is to keep of this run.
#[derive(Default)]
pub struct History {
    /// The functions that were used, and not merely guessed at, in the order of their first calls.
    used: Vec<SymbolRef>,
    code: FxHashMap<SymbolRef, Code>,
    changed: bool,
}

impl History {
    pub fn note_use(&mut self, function: SymbolRef) {
        self.used.push(function);
    }
}

impl Engine {
    /// Code that will not link, as when a library has changed, is left to be compiled again.
    pub(super) fn restore(&self, session: Session, mut saved: Saved) {
        self.cache.get_or_init(|| session);
        let state = &mut *self.state();
        saved.retain(|&(function, _)| !state.knows(function));
        let mut linked = Vec::with_capacity(saved.len());
        // Callees tend to come later, and a call of a function that is already there needs no patching.
        for batch in saved.rchunks(BATCH) {
            let written = self.link(state, |linker, host, writes| {
                linked.extend(
                    batch.iter().rev().map(|(function, code)| install(linker, host, writes, *function, code, false)),
                );
                Ok(())
            });
            if written.is_err() {
                return;
            }
        }
        for ((function, code), linked) in saved.iter().rev().zip(&linked) {
            if let Ok(linked) = linked {
                state.note_restored(*function);
                state.tiers.watch(*function, code, linked);
            }
        }
        saved.retain(|&(function, _)| state.knows(function));
        self.stats.add(Count::Restored, saved.len());
        state.history.used.extend(saved.iter().map(|&(function, _)| function));
        state.history.code.extend(saved);
    }

    /// Remembers a function's latest code.
    pub(super) fn keep(&self, state: &mut State, function: SymbolRef, code: Code) {
        if self.cache.get().is_some() && is_reusable(&state.modules, &code.artifact) {
            let Code { artifact, mut loop_entries } = code;
            loop_entries.retain(|(_, entry)| is_reusable(&state.modules, entry));
            state.history.code.insert(function, Code { artifact, loop_entries });
            state.history.changed = true;
        }
    }

    pub(super) fn keep_loop_entry(&self, state: &mut State, function: SymbolRef, number: u32, entry: Artifact) {
        if let Some(code) = state.history.code.get_mut(&function).filter(|code| code.counters().is_some())
            && is_reusable(&state.modules, &entry)
        {
            code.loop_entries.retain(|&(other, _)| other != number);
            code.loop_entries.push((number, entry));
            state.history.changed = true;
        }
    }

    pub(super) fn save(&self) {
        let state = self.state();
        let History { used, code, changed } = &state.history;
        if let Some(session) = self.cache.get().filter(|_| *changed) {
            let functions = used.iter().filter_map(|function| Some((*function, code.get(function)?)));
            session.save(&functions.collect::<Vec<_>>());
        }
    }
}

/// Code names only the symbols of modules, the runtime and inline assembly. The last exists only once its function has
/// been lowered.
fn is_reusable(modules: &Modules, artifact: &Artifact) -> bool {
    artifact.symbols.iter().all(|symbol| symbol.unit == UnitId::RUNTIME || modules.get(symbol.unit).is_some())
}
