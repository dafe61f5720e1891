//! Tells a client's listeners of each module that is loaded or freed.

use std::sync::Arc;

use farjit_link::UnitId;
use rustc_hash::FxHashMap;

use super::sections::sections_of;
use crate::engine::{Engine, State};
use crate::{Jit, ModuleHandle, Section};

/// Follows what is in the executor's memory, as a profiler does.
///
/// It hears of the freeing of just those modules whose loading it heard of. Its methods must not add, finalize or
/// remove modules.
pub trait Listener: Send + Sync {
    /// The module has its addresses and has been relocated. Its constructors have not run yet.
    fn loaded(&self, _module: &LoadedModule) {}

    /// The module has been removed, or the [`Jit`] is being dropped. Its memory is still there.
    fn freeing(&self, _module: &LoadedModule) {}
}

/// What a [`Listener`] is told of a module, an object or a member of an archive.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LoadedModule {
    /// It is stale by the time that the module is freed, but still compares equal.
    pub handle: ModuleHandle,
    /// How errors refer to it.
    pub name: String,
    /// See [`Jit::sections`].
    pub sections: Vec<Section>,
    /// The ELF file, if it is an object.
    pub object: Option<Vec<u8>>,
}

type Audience = Vec<Arc<dyn Listener>>;

#[derive(Default)]
pub(super) struct Listeners {
    listening: Audience,
    announced: FxHashMap<UnitId, (LoadedModule, Audience)>,
}

impl Jit {
    /// Has `listener` told of the modules that are finalized from now on.
    pub fn add_listener(&self, listener: Arc<dyn Listener>) {
        self.engine.registered().listeners.listening.push(listener);
    }

    /// Tells `listener` no more, and says whether it had been added.
    pub fn remove_listener<L: Listener + ?Sized>(&self, listener: &Arc<L>) -> bool {
        let is_it = |other: &mut Arc<dyn Listener>| std::ptr::addr_eq(Arc::as_ptr(other), Arc::as_ptr(listener));
        let Listeners { listening, announced } = &mut self.engine.registered().listeners;
        announced.values_mut().for_each(|(_, audience)| audience.retain_mut(|other| !is_it(other)));
        listening.extract_if(.., is_it).count() > 0
    }
}

impl Engine {
    /// Comes before the constructors of `units`. The caller has a turn, and no lock.
    pub(crate) fn after_load(&self, units: &[UnitId]) {
        let audience = self.registered().listeners.listening.clone();
        if audience.is_empty() {
            return;
        }
        for &unit in units {
            let Some(module) = describe(&mut self.state(), unit) else { continue };
            audience.iter().for_each(|listener| listener.loaded(&module));
            self.registered().listeners.announced.insert(unit, (module, audience.clone()));
        }
    }

    /// Comes when `units` have been retired, and before they are reclaimed. The caller has no lock.
    pub(crate) fn before_free(&self, units: &[UnitId]) {
        for unit in units {
            let Some((module, audience)) = self.registered().listeners.announced.remove(unit) else { continue };
            audience.iter().for_each(|listener| listener.freeing(&module));
        }
    }

    pub(super) fn announced(&self) -> Vec<UnitId> {
        self.registered().listeners.announced.keys().copied().collect()
    }
}

/// `None` for a module's asm, and for an absolute symbol.
fn describe(state: &mut State, unit: UnitId) -> Option<LoadedModule> {
    let program = state.linker.program();
    let object = program.object_bytes(unit);
    if program.head(unit) != unit || (object.is_none() && state.modules.get(unit).is_none()) {
        return None;
    }
    let (name, object) = (program.file(unit).into(), object.map(<[u8]>::to_vec));
    Some(LoadedModule { name, object, sections: sections_of(&state.linker, unit), handle: state.handle(unit) })
}
