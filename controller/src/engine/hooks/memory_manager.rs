//! Lets a client say where every module's sections go.

use std::sync::Arc;

use farjit_link::UnitId;
use farjit_protocol::RemoteAddr;
use rustc_hash::FxHashMap;

use super::sections::outputs_of;
use crate::engine::Engine;
use crate::{Jit, Result, Section};

/// Hands out the executor's address space. The [`Jit`] maps, fills, protects and unmaps the pages.
///
/// Its methods must not use the `Jit`.
pub trait MemoryManager: Send + Sync {
    /// Chooses the address of one of a module's sections, as [`Jit::map_section_address`] would. `None` leaves it to the
    /// `Jit`. An error fails whatever needed the module, which stays loaded.
    fn allocate(&self, module: &str, section: &Section) -> Result<Option<RemoteAddr>>;

    /// The section's address came from [`Self::allocate`], and may be given out again.
    fn release(&self, section: &Section);
}

type Allocation = (Arc<dyn MemoryManager>, Section);

#[derive(Default)]
pub(super) struct Managed {
    manager: Option<Arc<dyn MemoryManager>>,
    allocated: FxHashMap<UnitId, Vec<Allocation>>,
}

impl Jit {
    /// Has `manager` place the modules that are finalized from now on. Each is [loaded](Self::load) when something
    /// first refers to it, and the manager is asked about the sections that have no address yet.
    pub fn set_memory_manager(&self, manager: Arc<dyn MemoryManager>) {
        let _old = self.engine.registered().memory.manager.replace(manager);
    }
}

impl Engine {
    pub(super) fn consult_memory_manager(self: &Arc<Self>, units: &[UnitId]) -> Result<()> {
        let Some(manager) = self.registered().memory.manager.clone() else { return Ok(()) };
        self.pull_members(&mut self.state())?;
        let needed = self.state().linker.program().needs(units);
        needed.into_iter().try_for_each(|unit| self.manage(unit, &manager))
    }

    fn manage(self: &Arc<Self>, unit: UnitId, manager: &Arc<dyn MemoryManager>) -> Result<()> {
        if self.state().linker.layout(unit).is_none() {
            self.lay_out(unit)?;
        }
        let file = self.state().linker.program().file(unit).to_owned();
        let sections = outputs_of(&self.state().linker, unit);
        for (output, section) in sections.filter(|(_, section)| section.address.is_none()) {
            let Some(address) = manager.allocate(&file, &section)? else { continue };
            let section = Section { address: Some(address), ..section };
            self.choose_address(unit, output, address).inspect_err(|_| manager.release(&section))?;
            self.registered().memory.allocated.entry(unit).or_default().push((Arc::clone(manager), section));
        }
        Ok(())
    }

    /// Comes when the memory of `units` has been unmapped.
    pub(crate) fn after_free(&self, units: &[UnitId]) {
        for unit in units {
            let allocated = self.registered().memory.allocated.remove(unit);
            allocated.iter().flatten().for_each(|(manager, section)| manager.release(section));
        }
    }
}
