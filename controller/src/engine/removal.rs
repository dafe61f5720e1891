//! Takes units out: their destructors run, their names go, and later their memory. The caller has a turn.

use std::sync::Arc;

use farjit_link::{Loaded, SymbolRef, UnitId};
use farjit_protocol::{Arguments, RemoteAddr};

use super::{Engine, State};
use crate::{ModuleHandle, Result};

/// Something to call when a unit goes.
#[derive(Clone)]
pub struct Destructor {
    /// The highest runs first.
    place: u64,
    work: Work,
}

#[derive(Clone)]
enum Work {
    Function(RemoteAddr),
    /// The handlers that were registered with this `__dso_handle`, such as those of C++ objects.
    ExitHandlers(RemoteAddr),
}

impl State {
    /// As at a native program's exit, the handlers come before the functions.
    pub(super) fn note_destructors(&mut self, loaded: &Loaded) {
        let functions = loaded.destructors.iter().rev().map(|&(unit, function)| (unit, Work::Function(function)));
        let handlers = |&unit: &UnitId| Some((unit, Work::ExitHandlers(self.linker.exit_handle(unit)?)));
        for (unit, work) in functions.chain(loaded.units.iter().filter_map(handlers)).collect::<Vec<_>>() {
            self.destructors_loaded += 1;
            let place = self.destructors_loaded;
            self.member(unit).destructors.push(Destructor { place, work });
        }
    }

    fn unused_units(&self, modules: &[ModuleHandle]) -> Result<Vec<UnitId>> {
        let mut units = modules.iter().map(|module| self.unit(module)).collect::<Result<Vec<_>>>()?;
        units.sort_unstable();
        units.dedup();
        self.linker.program().check_unused(&units)?;
        Ok(units)
    }

    /// In the order in which they are to run.
    fn take_destructors(&mut self, units: &[UnitId]) -> Vec<Work> {
        let mut all: Vec<_> =
            units.iter().flat_map(|&unit| std::mem::take(&mut self.member(unit).destructors)).collect();
        all.sort_unstable_by_key(|destructor| destructor.place);
        all.into_iter().rev().map(|destructor| destructor.work).collect()
    }

    /// Makes the handles of the replaceable names in a retired unit stale, unless an older definition has come back.
    fn end_names(&mut self, unit: UnitId) {
        let program = self.linker.program();
        if self.replaceable_names.is_empty() || program.object_bytes(unit).is_some() {
            return;
        }
        let count = self.modules.get(unit).map_or(1, |module| module.symbol_count());
        for name in (0..count).map(|index| program.name(SymbolRef { unit, index })) {
            if program.find(name).is_none() {
                self.replaceable_names.remove(name).inspect(|liveness| liveness.end());
            }
        }
    }
}

impl Engine {
    /// They go even if a destructor fails, which is then the error, unless a rollback can still undo that.
    pub fn remove(self: &Arc<Self>, modules: &[ModuleHandle]) -> Result<()> {
        let units = self.state().unused_units(modules)?;
        let saved = |&unit: &UnitId| (unit, self.state().member(unit).destructors.clone());
        let saved = self.journal.has_checkpoints().then(|| units.iter().map(saved).collect::<Vec<_>>());
        let destroyed = self.run_destructors(&units);
        if let (Err(_), Some(saved)) = (&destroyed, saved) {
            saved.into_iter().for_each(|(unit, destructors)| self.state().member(unit).destructors = destructors);
            return destroyed;
        }
        self.discard(modules)?;
        self.calls.hosts.drop_released();
        destroyed
    }

    /// Removes modules without running their destructors.
    pub fn discard(self: &Arc<Self>, modules: &[ModuleHandle]) -> Result<()> {
        let mut state = self.state();
        let units = state.unused_units(modules)?;
        let gone = self.link(&mut state, |linker, _, writes| linker.retire(&units, writes))?;
        for &unit in &units {
            state.member(unit).liveness.end();
            state.end_names(unit);
            self.increments.forget(unit);
            self.journal.note_destroyed(&*self.executor, Some(unit));
            self.save_module(&mut state, unit);
        }
        drop(state);
        self.before_free(&gone);
        self.defer_for(&mut self.state(), gone.clone(), move |engine, state| engine.reclaim(state, &gone));
        Ok(())
    }

    /// Runs every destructor that has yet to run, those of the latest load first.
    pub fn run_all_destructors(self: &Arc<Self>) -> Result<()> {
        let units: Vec<_> = self.state().members.keys().copied().collect();
        self.journal.note_destroyed(&*self.executor, None);
        self.run_destructors(&units)
    }

    fn run_destructors(self: &Arc<Self>, units: &[UnitId]) -> Result<()> {
        let destructors = self.state().take_destructors(units);
        destructors.into_iter().map(|work| self.run_destructor(work)).reduce(Result::and).unwrap_or(Ok(()))
    }

    fn run_destructor(self: &Arc<Self>, work: Work) -> Result<()> {
        let (function, argument) = match work {
            Work::Function(function) => (function, 0),
            Work::ExitHandlers(handle) => (self.library_symbol("__cxa_finalize")?, handle.0),
        };
        self.call(function, Arguments { integers: [argument, 0, 0, 0, 0, 0], ..Arguments::default() }).map(drop)
    }

    fn reclaim(&self, state: &mut State, units: &[UnitId]) {
        match self.link(state, |linker, host, writes| linker.reclaim(units, host, writes)) {
            Ok(trampolines) => trampolines.iter().for_each(|trampoline| _ = state.failed.remove(trampoline)),
            Err(error) => tracing::debug!(%error, "cannot clear a removed module's memory"),
        }
        self.after_free(units);
        self.calls.hosts.release(units);
        for &unit in units {
            state.modules.symbols_in(unit).for_each(|symbol| state.forget(symbol));
            state.modules.remove(unit);
            state.background.swept.remove(&unit);
            state.members.remove(&unit).inspect(|member| member.liveness.end());
        }
    }
}
