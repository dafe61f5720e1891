//! The incremental mode, in which each module builds on those before it. `docs/runtimes.md` gives the rules.

use std::sync::{Arc, Mutex, MutexGuard};

use farjit_ir::passes::incremental::{self, Admitted, Origin, Reach, Scope};
use farjit_ir::{GlobalId, Level, Module, Source};
use farjit_link::{Namespace, UnitId};
use farjit_protocol::{Reply, Request};
use rustc_hash::FxHashMap;

use super::Engine;
use crate::compile::untrusted;
use crate::load::{Parsed, replaceable_functions};
use crate::threads::lock;
use crate::{Error, Jit, ModuleHandle, Result, libraries};

/// What the modules that were added incrementally have named. No other lock is taken while this is held.
#[derive(Default)]
pub struct Increments(Mutex<Known>);

#[derive(Default)]
struct Known {
    scope: Scope,
    numbers: FxHashMap<UnitId, u64>,
}

impl Increments {
    fn known(&self) -> MutexGuard<'_, Known> {
        lock(&self.0)
    }

    /// What the linker calls the internal definition that `name` stands for, if it stands for one.
    pub fn link_name(&self, name: &str) -> Option<String> {
        let known = self.known();
        let entry = known.scope.find(name.as_bytes()).filter(|entry| entry.reach == Reach::Internal)?;
        Some(String::from_utf8_lossy(entry.link_name()).into())
    }

    pub fn record(&self, unit: UnitId, (module, admitted): (Arc<Module>, Admitted)) {
        let known = &mut *self.known();
        known.numbers.insert(unit, admitted.number());
        known.scope.record(module, admitted);
    }

    /// For when a unit is removed.
    pub fn forget(&self, unit: UnitId) {
        let known = &mut *self.known();
        known.numbers.remove(&unit).into_iter().for_each(|number| known.scope.forget(number));
    }
}

impl Jit {
    /// Indexes IR for [`Self::add_module`], and adds nothing. In the incremental mode, text may use the globals and
    /// named types of earlier modules without declaring them.
    pub fn read_ir(&self, name: &str, source: Source) -> Result<Module> {
        if self.engine.options.untrusted {
            untrusted::admit_file(name, (*source).as_ref().len())?;
        }
        Ok(self.with_scope(|scope| match self.engine.options.incremental {
            true => Module::read_after(name, source, scope),
            false => Module::read(name, source),
        })?)
    }

    /// [`Self::add_ir`], with an optimisation level other than 2.
    pub fn add_ir_at(&self, level: Level, name: &str, ir: impl Into<Vec<u8>>) -> Result<ModuleHandle> {
        let mut module = self.read_ir(name, Arc::new(ir.into()))?;
        module.level = level;
        self.add_module(module)
    }

    /// Shows `look` the names that the next incremental module may use. It must not use the `Jit`.
    pub fn with_scope<T>(&self, look: impl FnOnce(&Scope) -> T) -> T {
        look(&self.engine.increments.known().scope)
    }

    /// Adds a module in the incremental mode, where [`Self::add_module`] takes each for an [`Origin::Snippet`].
    ///
    /// The external functions of the other origins are replaceable, as after [`Self::add_replaceable`]. One that is
    /// typed may also change its type, if no module refers to it.
    pub fn add_increment(&self, module: Module, origin: Origin) -> Result<ModuleHandle> {
        if !self.engine.options.incremental {
            return Err(Error::Misuse("this Jit is not incremental; build it with `incremental()`".into()));
        }
        let _turn = self.engine.turns.take();
        let mut parsed = self.prepare(module, Namespace::MAIN, origin)?;
        if let Parsed::Ir { module, replaceable, .. } = &mut parsed
            && origin != Origin::Snippet
        {
            let is_unused = |scope: &Scope| replaceable_functions(module).all(|id| scope.is_unused(module.name(id)));
            if origin != Origin::Typed || !self.with_scope(is_unused) {
                self.engine.state().check_types(module)?;
            }
            *replaceable = true;
        }
        self.add_parsed(parsed)
    }

    /// Takes a module through the passes, and then through the incremental steps if this is that mode.
    pub(crate) fn prepare(&self, module: Module, namespace: Namespace, origin: Origin) -> Result<Parsed> {
        let engine = &self.engine;
        if !engine.options.incremental {
            return Parsed::from_module(module, namespace, &engine.options);
        }
        Parsed::from_increment(module, namespace, &engine.options, |module| {
            let existing = engine.in_libraries(module)?;
            Ok(Some(engine.increments.known().scope.admit(module, origin, &existing)?))
        })
    }
}

impl Parsed {
    pub fn take_increment(&mut self) -> Option<(Arc<Module>, Admitted)> {
        let Self::Ir { module, admitted, .. } = self else { return None };
        admitted.take().map(|admitted| (Arc::clone(module), admitted))
    }
}

impl Engine {
    /// The weak definitions of `module` that a library has. The linker itself reuses those that a unit has.
    fn in_libraries(&self, module: &Module) -> Result<Vec<GlobalId>> {
        let state = self.state();
        let is_new = |&id: &GlobalId| state.linker.program().find(module.name(id)).is_none();
        let (thread_locals, others): (Vec<_>, Vec<_>) =
            incremental::yielding(module).filter(is_new).partition(|&id| module[id].thread_local);
        drop(state);
        if !self.options.library_symbols || (thread_locals.is_empty() && others.is_empty()) {
            return Ok(Vec::new());
        }
        let names = |ids: &[GlobalId]| ids.iter().map(|&id| module.name(id)).collect();
        let requests = vec![Request::LookUp(names(&others)), Request::LookUpThreadLocals(names(&thread_locals))];
        let replies = libraries::ask(&*self.executor, requests, &self.stats)?;
        let [Reply::Addresses(addresses), Reply::ThreadLocals(blocks)] = &replies[..] else {
            return Err(farjit_protocol::Error::Malformed("the replies do not match the look-ups".into()).into());
        };
        let others = others.into_iter().zip(addresses.iter().map(Option::is_some));
        let thread_locals = thread_locals.into_iter().zip(blocks.iter().map(Option::is_some));
        Ok(others.chain(thread_locals).filter_map(|(id, is_there)| is_there.then_some(id)).collect())
    }
}
