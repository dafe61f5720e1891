//! Finds what a name stands for, and makes it ready for use.

use std::sync::Arc;

use farjit_ir::GlobalId;
use farjit_link::SymbolRef;
use farjit_protocol::{RemoteAddr, Reply, Request};

use super::{Engine, State};
use crate::handles::{Declared, Liveness};
use crate::load::Unit;
use crate::{Error, ModuleHandle, Result, Symbol, libraries};

impl State {
    pub(super) fn declared(&self, symbol: SymbolRef) -> Declared {
        match self.modules.get(symbol.unit).map(|unit| &**unit) {
            Some(Unit::Ir(unit)) => Declared::Ir(Arc::clone(unit.module()), GlobalId(symbol.index)),
            Some(Unit::Clif(frontend)) => {
                frontend.signature(symbol.index).cloned().map_or(Declared::Unknown, Declared::Clif)
            }
            None => {
                self.host_type(symbol.unit).map_or(Declared::Unknown, |host| Declared::Host(host.signature.clone()))
            }
        }
    }
}

impl Engine {
    /// Every name that the client asks for is looked up here.
    pub fn look_up(self: &Arc<Self>, name: &str, module: Option<&ModuleHandle>) -> Result<Symbol> {
        let turn = self.turns.take();
        let internal = self.increments.link_name(name).filter(|_| module.is_none());
        let name = internal.as_deref().unwrap_or(name);
        let (mut symbol, mut resolved) = (self.find(name, module)?, None);
        if symbol.is_none() {
            resolved = self.resolve(name)?;
            symbol = self.find(name, module)?;
        }
        let Some(symbol) = symbol else { return self.look_outside(name, resolved) };
        let handle = self.state().handle(symbol.unit);
        self.finalize(&[symbol.unit])?;

        let mut state = self.state();
        // A constructor may have had the client remove it.
        state.unit(&handle)?;
        let address = self.link(&mut state, |linker, host, writes| linker.address(symbol, host, writes))?;
        let definition = state.linker.program().definition(symbol);
        let liveness = match (definition, module) {
            // The address of a replaceable function belongs to its name, and outlives its module.
            (None, None) => state.replaceable_names.entry(name.as_bytes().into()).or_default().clone(),
            _ => handle.liveness,
        };
        let definition = definition.unwrap_or(symbol);
        let (declared, function) = (state.declared(definition), state.modules.function(definition));
        drop((state, turn));
        function.map_or(Ok(()), |function| self.prepare_call(&function))?;
        Ok(Symbol { owner: Arc::downgrade(self), address, liveness, declared })
    }

    fn find(&self, name: &str, module: Option<&ModuleHandle>) -> Result<Option<SymbolRef>> {
        let state = &mut *self.state();
        if let Some(module) = module {
            let symbol = state.linker.program().find_in(state.unit(module)?, name.as_bytes());
            return symbol.map(Some).ok_or_else(|| Error::NotFound(name.into()));
        }
        if state.linker.program_mut().request(name.as_bytes()) {
            self.pull_members(state)?;
        }
        Ok(state.linker.program().find(name.as_bytes()))
    }

    fn look_outside(self: &Arc<Self>, name: &str, resolved: Option<RemoteAddr>) -> Result<Symbol> {
        let address = match resolved {
            Some(address) => address,
            None if self.options.library_symbols => self.library_symbol(name)?,
            None => return Err(Error::NotFound(name.into())),
        };
        self.state().garbage.may_have_guests = true;
        Ok(Symbol { owner: Arc::downgrade(self), address, liveness: Liveness::default(), declared: Declared::Unknown })
    }

    pub fn library_symbol(&self, name: &str) -> Result<RemoteAddr> {
        let request = Request::LookUp([name].into_iter().collect());
        if let [Reply::Addresses(found)] = &libraries::ask(&*self.executor, vec![request], &self.stats)?[..]
            && let [Some(address)] = found[..]
        {
            return Ok(address);
        }
        Err(Error::NotFound(name.into()))
    }
}
