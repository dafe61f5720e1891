//! The ways in which a client takes part in linking, and the points in a module's life at which the engine lets it.

mod callbacks;
mod listeners;
mod memory_manager;
mod resolver;
mod sections;
mod stubs;

use std::sync::{Arc, Mutex, MutexGuard};

use farjit_link::UnitId;

pub use self::callbacks::Callback;
pub use self::listeners::{Listener, LoadedModule};
pub use self::memory_manager::MemoryManager;
pub use self::sections::Section;
pub use self::stubs::Stub;
use crate::Result;
use crate::engine::Engine;
use crate::threads::lock;

/// What the client has registered. Its lock is taken last, and is never held while the client's code runs.
#[derive(Default)]
pub(crate) struct Hooks(Mutex<Registered>);

#[derive(Default)]
struct Registered {
    resolver: Option<resolver::Resolver>,
    memory: memory_manager::Managed,
    listeners: listeners::Listeners,
    callbacks: callbacks::Callbacks,
    stubs: stubs::Stubs,
}

impl Engine {
    fn registered(&self) -> MutexGuard<'_, Registered> {
        lock(&self.hooks.0)
    }

    /// Comes before `units` are finalized. The caller has a turn, and no lock.
    pub(crate) fn before_load(self: &Arc<Self>, units: &[UnitId]) -> Result<()> {
        self.consult_resolver()?;
        self.consult_memory_manager(units)
    }

    /// The executor is about to end, and every module with it.
    pub(crate) fn before_end(&self) {
        self.before_free(&self.announced());
    }

    /// The client's closures may hold a [`crate::Function`], and so the engine that holds them.
    pub(crate) fn after_end(&self) {
        self.calls.hosts.drop_all();
        let registered = std::mem::take(&mut *self.registered());
        drop(registered);
    }
}
