//! Lets new definitions of replaceable functions take over from old ones. The caller has a turn.

use std::collections::BTreeSet;
use std::sync::Arc;

use farjit_ir::Module;
use farjit_link::{SymbolRef, UnitId};

use super::epochs::Epoch;
use super::{Engine, State};
use crate::handles::Declared;
use crate::load::{Function, Parsed, linked_name, replaceable_functions};
use crate::{Error, ModuleHandle, Result};

/// A module that has nothing left to offer, and whose destructors wait for the frames that may still be in it.
pub struct Superseded {
    module: ModuleHandle,
    since: Epoch,
}

impl State {
    /// Refuses a module that would change a function's type under those who call it.
    pub fn check_types(&self, module: &Module) -> Result<()> {
        for new in replaceable_functions(module) {
            let old = self.linker.program().find(linked_name(module, new)).map(|old| self.declared(old));
            let Some(Declared::Ir(old_module, old)) = old else { continue };
            let [was, is] =
                [(&*old_module, old), (module, new)].map(|(it, id)| it.types.display(it[id].ty).to_string());
            if was != is {
                let (file, name) = (module.file_name(), String::from_utf8_lossy(module.name(new)));
                return Err(Error::Misuse(format!(
                    "{file}: `{name}` is `{is}`, so it cannot replace one that is `{was}`"
                )));
            }
        }
        Ok(())
    }

    /// The modules that now define the functions which `module` would replace.
    fn holders(&mut self, module: &Module) -> Vec<ModuleHandle> {
        let holder = |new| Some(self.linker.program().find(linked_name(module, new))?.unit);
        let units: BTreeSet<_> = replaceable_functions(module).filter_map(holder).collect();
        units.into_iter().map(|unit| self.handle(unit)).collect()
    }

    /// The functions of `unit` that its names now stand for, and that callers reach through those names.
    fn replacements(&self, unit: UnitId) -> Vec<Function> {
        let program = self.linker.program();
        let holds_name = |symbol: SymbolRef| program.find(program.name(symbol)) == Some(symbol);
        let functions = self.modules.functions_in(unit);
        functions
            .filter(|function| program.definition(function.symbol).is_none() && holds_name(function.symbol))
            .collect()
    }
}

impl Engine {
    /// Adds a module, and sends calls to its functions only once all of them have compiled. Modules that are left with
    /// nothing of their own go.
    pub fn replace(self: &Arc<Self>, parsed: Parsed) -> Result<ModuleHandle> {
        let losers = match &parsed {
            Parsed::Ir { module, .. } => self.state().holders(module),
            _ => Vec::new(),
        };
        let unit = self.add(parsed)?.expect("only an archive is no unit");
        let handle = self.state().handle(unit);
        let withdraw = |_: &_| _ = self.remove(std::slice::from_ref(&handle));
        let mut loaded = self.load(&[unit]).inspect_err(withdraw)?;
        self.construct(&loaded).inspect_err(withdraw)?;
        loaded.units.retain(|&other| other != unit);
        self.switch_over(&loaded.units)?;

        let replacements = self.state().replacements(unit);
        replacements.into_iter().try_for_each(|function| self.prepare_call(&function)).inspect_err(withdraw)?;
        self.switch_over(&[unit])?;
        losers.into_iter().for_each(|module| self.supersede(module));
        self.sweep();
        Ok(handle)
    }

    /// Points the stubs of the replaceable functions in `units` at them.
    pub(super) fn switch_over(&self, units: &[UnitId]) -> Result<()> {
        let state = &mut *self.state();
        let old_bodies = self.link(state, |linker, _, writes| linker.replace(units, writes))?;
        for old in old_bodies {
            let function = old.function;
            self.defer_for(state, vec![function.unit], move |engine, state| {
                if let Ok(true) = engine.link(state, |linker, host, writes| linker.reclaim_body(old, host, writes)) {
                    state.forget(function);
                }
            });
        }
        Ok(())
    }

    fn supersede(self: &Arc<Self>, module: ModuleHandle) {
        let mut state = self.state();
        if state.unit(&module).is_ok_and(|unit| !state.member(unit).destructors.is_empty()) {
            return state.superseded.push_back(Superseded { module, since: self.epochs.now() });
        }
        drop(state);
        self.remove_if_superseded(module);
    }

    /// Removes the superseded modules in which no frame can be left.
    pub fn sweep(self: &Arc<Self>) {
        let next = || self.state().superseded.pop_front_if(|old| self.epochs.has_passed(old.since));
        std::iter::from_fn(next).for_each(|old| self.remove_if_superseded(old.module));
    }

    fn remove_if_superseded(self: &Arc<Self>, module: ModuleHandle) {
        let state = self.state();
        let is_superseded = state.unit(&module).is_ok_and(|unit| state.linker.program().is_superseded(unit));
        drop(state);
        if is_superseded && let Err(error) = self.remove(&[module]) {
            tracing::warn!(%error, "while removing a module that was replaced");
        }
    }
}
