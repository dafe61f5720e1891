//! Starts a program or a module with the code that its earlier runs used, and saves this run's for the next.

use farjit_link::{Artifact, SymbolRef, UnitId};
use rustc_hash::FxHashMap;

use super::tiering::install;
use super::{Engine, State};
use crate::Tier;
use crate::cache::{Key, Saved};
use crate::compile::Code;
use crate::load::Modules;
use crate::stats::Count;

/// A batch of this many functions is small enough for its buffer to stay in the CPU's cache.
const BATCH: usize = 16;

/// What the cache is to keep: one entry for a whole program, or else one for each module.
#[derive(Default)]
pub struct Histories {
    program: Option<History>,
    modules: FxHashMap<UnitId, History>,
}

struct History {
    key: Key,
    /// The functions that were used, and not merely guessed at, in the order of their first calls.
    used: Vec<SymbolRef>,
    code: FxHashMap<SymbolRef, Code>,
    changed: bool,
}

impl Histories {
    pub fn note_use(&mut self, function: SymbolRef) {
        let history = self.program.as_mut().or_else(|| self.modules.get_mut(&function.unit));
        history.into_iter().for_each(|history| history.used.push(function));
    }
}

impl Engine {
    pub(super) fn restore_program(&self, key: Key, saved: Saved) {
        let state = &mut *self.state();
        state.history.program = Some(self.restore(state, key, saved));
    }

    /// `unit` has just been loaded.
    pub(super) fn restore_module(&self, key: Key, unit: UnitId) {
        let Some(session) = self.cache.get() else { return };
        let saved = session.find_module(key, unit);
        let state = &mut *self.state();
        let history = self.restore(state, key, saved);
        state.history.modules.insert(unit, history);
    }

    /// Code that will not link, as when a library has changed, is left to be compiled again.
    pub(super) fn install_saved(&self, state: &mut State, saved: &mut Saved) {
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
                linked.clear();
                break;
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
    }

    fn restore(&self, state: &mut State, key: Key, mut saved: Saved) -> History {
        self.install_saved(state, &mut saved);
        let used = saved.iter().map(|&(function, _)| function).collect();
        History { key, used, code: saved.into_iter().collect(), changed: false }
    }

    /// Remembers a function's latest code.
    pub(super) fn keep(&self, state: &mut State, function: SymbolRef, mut code: Code) {
        // Optimised code holds its callees, and a module's entry must be right whatever other modules define.
        let stands_alone = self.options.tier == Tier::Baseline || code.counters().is_some();
        let Histories { program, modules } = &mut state.history;
        if let Some(history) = program.as_mut().or_else(|| modules.get_mut(&function.unit).filter(|_| stands_alone))
            && is_reusable(&state.modules, &code.artifact)
        {
            code.loop_entries.retain(|(_, entry)| is_reusable(&state.modules, entry));
            history.code.insert(function, code);
            history.changed = true;
        }
    }

    pub(super) fn keep_loop_entry(&self, state: &mut State, function: SymbolRef, number: u32, entry: Artifact) {
        if let Some(history) = &mut state.history.program
            && let Some(code) = history.code.get_mut(&function).filter(|code| code.counters().is_some())
            && is_reusable(&state.modules, &entry)
        {
            code.loop_entries.retain(|&(other, _)| other != number);
            code.loop_entries.push((number, entry));
            history.changed = true;
        }
    }

    /// Writes every entry that has changed.
    pub fn save(&self) {
        let state = &mut *self.state();
        if let Some((session, History { key, used, code, changed: true })) =
            self.cache.get().zip(state.history.program.as_ref())
        {
            let functions = used.iter().filter_map(|function| Some((*function, code.get(function)?)));
            session.save_program(*key, &functions.collect::<Vec<_>>());
        }
        let units: Vec<_> = state.history.modules.keys().copied().collect();
        units.into_iter().for_each(|unit| self.save_module(state, unit));
    }

    /// Writes a module's entry if it has changed, and keeps nothing more for it.
    pub(super) fn save_module(&self, state: &mut State, unit: UnitId) {
        if let Some((session, History { key, used, mut code, changed: true })) =
            self.cache.get().zip(state.history.modules.remove(&unit))
        {
            session.save_module(key, unit, used.iter().filter_map(|function| code.remove_entry(function)));
        }
    }
}

/// Code names only the symbols of modules, the runtime and inline assembly. The last exists only once its function has
/// been lowered.
fn is_reusable(modules: &Modules, artifact: &Artifact) -> bool {
    artifact.symbols.iter().all(|symbol| symbol.unit == UnitId::RUNTIME || modules.get(symbol.unit).is_some())
}
