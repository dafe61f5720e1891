//! Objects assembled from a module's asm. They see the module's local symbols, and come and go with it.

use super::Program;
use super::unit::{Body, Link, Role, Stage, Unit};
use crate::{Binding, Result, SymbolRef, UnitId};

impl Program {
    pub(super) fn add_assembly(&mut self, mut asm: Unit, module: UnitId) -> Result<UnitId> {
        if self.unit(module).shared_locals.is_none() {
            self.share_locals(module, module);
        }
        link_to_shared_locals(&mut asm, self.unit(module));
        let &Unit { namespace, life, .. } = self.unit(module);
        let id = self.add(Unit { namespace, life, module: Some(module), ..asm })?;
        self.unit_mut(module).assembly.push(id);
        self.share_locals(id, module);
        Ok(id)
    }

    /// Lets a module and its asm see the local symbols of `unit`.
    fn share_locals(&mut self, unit: UnitId, module: UnitId) {
        let mut locals = self.unit_mut(module).shared_locals.take().unwrap_or_default();
        let Unit { symbols, text, .. } = self.unit(unit);
        for (index, symbol) in (0..).zip(symbols) {
            let is_label = !matches!(symbol.body, Body::Undefined(_) | Body::InSection { role: Role::Section, .. });
            if symbol.binding == Binding::Local && is_label && !symbol.name.is_empty() {
                locals.entry(text[symbol.name].into()).or_insert(SymbolRef { unit, index });
            }
        }
        let module = self.unit_mut(module);
        if module.stage == Stage::Added {
            for symbol in module.symbols.iter_mut().filter(|symbol| symbol.binding.is_undefined()) {
                if let (Link::Name(_), Some(&label)) = (symbol.link, locals.get(&module.text[symbol.name])) {
                    symbol.link = Link::Other(label);
                }
            }
        }
        module.shared_locals = Some(locals);
    }

    /// The module that a unit's asm came from, or else the unit itself.
    pub fn head(&self, unit: UnitId) -> UnitId {
        self.unit(unit).module.unwrap_or(unit)
    }

    /// A module and its asm, given any of them.
    pub(super) fn family(&self, unit: UnitId) -> impl Iterator<Item = UnitId> {
        let head = self.head(unit);
        std::iter::once(head).chain(self.unit(head).assembly.iter().copied())
    }
}

fn link_to_shared_locals(asm: &mut Unit, module: &Unit) {
    for symbol in asm.symbols.iter_mut().filter(|symbol| symbol.binding.is_undefined()) {
        if let Some(&local) = module.shared_locals.as_ref().and_then(|locals| locals.get(&asm.text[symbol.name])) {
            symbol.link = Link::Other(local);
        }
    }
}
