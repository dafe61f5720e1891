//! Unloads units in two steps: their names go at once, and their memory when no call can be in them.

use farjit_protocol::{Request, TrampolineId, Writes};

use super::memory::Holder;
use super::{Host, Linker};
use crate::{Result, UnitId};

impl Linker {
    /// Takes units out of the program, unless [`crate::Program::check_unused`] objects. The stubs of their replaceable
    /// functions go back to earlier definitions. A unit whose weak definitions others use lingers until they go.
    ///
    /// Gives the units, these or ones that lingered, that only calls in flight can now be in. Those calls can still
    /// link and unwind them, until [`Self::reclaim`].
    pub fn retire(&mut self, units: &[UnitId], writes: &mut Writes) -> Result<Vec<UnitId>> {
        let gone = self.program.retire(units)?;
        for &unit in &gone {
            if self.program.is_loaded(unit) {
                for name in std::mem::take(&mut self.placed_mut(unit).named_sections) {
                    self.named_sections.remove(&name);
                }
            }
        }
        let switched = self.switch_all(&[units, &gone].concat(), |_| true, writes);
        self.flush(switched, writes)?;
        Ok(gone)
    }

    /// Frees all that belongs to the units which one call of [`Self::retire`] gave, their ids included, and lists the
    /// trampolines among it. Apply `writes` before the linker's next call, which may reuse the memory.
    pub fn reclaim(&mut self, units: &[UnitId], host: &mut dyn Host, writes: &mut Writes) -> Result<Vec<TrampolineId>> {
        let (mut trampolines, mut names) = (Vec::new(), Vec::new());
        for unit in self.program.reclaimable(units)? {
            if let Some(placements) = self.placements.get_mut(unit.0 as usize).and_then(Option::take) {
                for holder in placements
                    .bodies
                    .values()
                    .map(|body| body.holder)
                    .chain([placements.holder])
                    .chain(placements.text_holder)
                {
                    self.release(holder, &mut trampolines, writes);
                }
                placements.thread_local_library.into_iter().for_each(|block| self.unload_thread_locals(block));
                placements.named_sections.iter().for_each(|name| _ = self.named_sections.remove(name));
            }
            if let Some(layout) = self.layouts.remove(&unit) {
                self.memory.returns.extend(layout.mapped().map(|(_, pages)| Request::Unmap(pages)));
            }
            self.unwritten.retain(|(variable, _)| variable.unit != unit);
            self.program.remove(unit, &mut names);
        }
        let stubs = names.iter().filter_map(|name| self.switches.remove(name));
        trampolines.extend(stubs.map(|switch| self.functions.remove(switch.stub, writes)));
        self.memory.settle(host)?;
        Ok(trampolines)
    }

    pub(super) fn release(&mut self, holder: Holder, trampolines: &mut Vec<TrampolineId>, writes: &mut Writes) {
        let holdings = self.memory.release(holder, writes);
        self.unwind_table.remove(holdings.frames, writes);
        self.functions.forget_calls(&holdings.calls);
        trampolines.extend(holdings.functions.iter().map(|&id| self.functions.remove(id, writes)));
    }
}
