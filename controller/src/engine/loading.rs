//! Takes units from being added to being ready, when something refers to them.

use std::path::Path;
use std::sync::Arc;

use farjit_ir::GlobalId;
use farjit_link::{SymbolRef, UnitId};
use farjit_protocol::{Reply, Request};

use super::{Engine, State};
use crate::handles::{Declared, Liveness};
use crate::load::{Parsed, Unit};
use crate::stats::Count;
use crate::{Error, Input, ModuleHandle, Result, Symbol, libraries};

/// What the engine keeps of a unit that the client knows of.
#[derive(Default)]
pub struct Member {
    liveness: Liveness,
}

impl State {
    pub fn handle(&mut self, unit: UnitId) -> ModuleHandle {
        ModuleHandle { unit, liveness: self.members.entry(unit).or_default().liveness.clone() }
    }

    /// The unit that a handle stands for.
    pub fn unit(&self, handle: &ModuleHandle) -> Result<UnitId> {
        handle.liveness.check()?;
        let member = self.members.get(&handle.unit).filter(|member| member.liveness == handle.liveness);
        member.map(|_| handle.unit).ok_or(Error::Stale)
    }

    fn declared(&self, symbol: SymbolRef) -> Declared {
        match self.modules.get(symbol.unit).map(|unit| &**unit) {
            Some(Unit::Ir(unit)) => Declared::Ir(Arc::clone(unit.module()), GlobalId(symbol.index)),
            Some(Unit::Clif(frontend)) => {
                frontend.signature(symbol.index).cloned().map_or(Declared::Unknown, Declared::Clif)
            }
            None => Declared::Unknown,
        }
    }
}

impl Engine {
    pub fn add(&self, parsed: Parsed) -> Result<Option<UnitId>> {
        self.add_to(&mut self.state(), parsed)
    }

    fn add_to(&self, state: &mut State, parsed: Parsed) -> Result<Option<UnitId>> {
        let unit = parsed.add(state.linker.program_mut(), &mut state.modules, self.target())?;
        let symbols = unit.into_iter().flat_map(|unit| state.modules.symbols_in(unit));
        self.stats.add(Count::Defined, symbols.filter(|&symbol| state.modules.is_function(symbol)).count());
        Ok(unit)
    }

    pub(super) fn pull_members(&self, state: &mut State) -> Result<()> {
        while let Some(member) = state.linker.program_mut().pull_members()? {
            let input = Input { name: member.file, source: Arc::new(member.bytes), namespace: member.namespace };
            self.add_to(state, Parsed::read(input, &self.options)?)?;
        }
        Ok(())
    }

    pub fn add_library(self: &Arc<Self>, library: &Path) -> Result<()> {
        let _turn = self.turns.take();
        libraries::ask(&*self.executor, vec![libraries::load(library)], &self.stats)?;
        Ok(())
    }

    /// Loads `units` and all that they refer to. The caller has a turn.
    pub fn finalize(self: &Arc<Self>, _units: &[UnitId]) -> Result<()> {
        let state = &mut *self.state();
        self.pull_members(state)?;
        libraries::import(state.linker.program_mut(), self.target(), &self.stats)?;
        let loaded = self.link(state, |linker, host, writes| linker.load(host, writes))?;
        if !(loaded.constructors.is_empty() && loaded.ifuncs.is_empty()) {
            return Err(farjit_ir::Error::unsupported("a constructor outside a whole program").into());
        }
        Ok(())
    }

    /// Every name that the client asks for is looked up here.
    pub fn look_up(self: &Arc<Self>, name: &str, module: Option<&ModuleHandle>) -> Result<Symbol> {
        let turn = self.turns.take();
        let Some(symbol) = self.find(name, module)? else { return self.look_in_libraries(name) };
        self.finalize(&[symbol.unit])?;

        let mut state = self.state();
        let address = self.link(&mut state, |linker, host, writes| linker.address(symbol, host, writes))?;
        let definition = state.linker.program().definition(symbol).unwrap_or(symbol);
        let found =
            Symbol { address, liveness: state.handle(symbol.unit).liveness, declared: state.declared(definition) };
        let function = state.modules.function(definition);
        drop((state, turn));
        function.map_or(Ok(()), |function| self.prepare_call(&function))?;
        Ok(found)
    }

    fn find(&self, name: &str, module: Option<&ModuleHandle>) -> Result<Option<SymbolRef>> {
        let state = self.state();
        let program = state.linker.program();
        match module {
            Some(module) => {
                let symbol = program.find_in(state.unit(module)?, name.as_bytes());
                symbol.map(Some).ok_or_else(|| Error::NotFound(name.into()))
            }
            None => Ok(program.find(name.as_bytes())),
        }
    }

    fn look_in_libraries(&self, name: &str) -> Result<Symbol> {
        let request = Request::LookUp([name].into_iter().collect());
        if self.options.library_symbols
            && let [Reply::Addresses(found)] = &libraries::ask(&*self.executor, vec![request], &self.stats)?[..]
            && let [Some(address)] = found[..]
        {
            return Ok(Symbol { address, liveness: Liveness::default(), declared: Declared::Unknown });
        }
        Err(Error::NotFound(name.into()))
    }
}
