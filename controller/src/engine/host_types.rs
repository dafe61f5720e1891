//! Checks what modules declare against the host functions that will serve their calls, whichever is added first.

use std::sync::Arc;

use farjit_ir::{GlobalKind, Linkage, Module};
use farjit_link::{Precedence, UnitId};

use super::State;
use crate::clif::{self, Batch};
use crate::handles::Declared;
use crate::load::{Parsed, Unit, linked_name};
use crate::{Result, Signature};

pub struct HostType {
    pub signature: Signature,
    pub precedence: Precedence,
}

/// Gives the host function of a name.
type Hosts<'a, 'host> = &'a dyn Fn(&[u8]) -> Option<&'host HostType>;

impl State {
    pub(super) fn host_type(&self, unit: UnitId) -> Option<&HostType> {
        self.members.get(&unit)?.host.as_deref()
    }

    pub fn note_host(&mut self, unit: UnitId, host: HostType) {
        self.member(unit).host = Some(host.into());
    }

    /// For a module that is about to be added.
    pub(super) fn check_against_hosts(&self, parsed: &Parsed) -> Result<()> {
        let hosts = |name: &[u8]| self.host_type(self.linker.program().find(name)?.unit);
        match parsed {
            Parsed::Ir { module, .. } => check_ir(module, &hosts),
            Parsed::Clif(batch) => check_clif(batch, &hosts),
            Parsed::Object(_) | Parsed::Archive(_) => Ok(()),
        }
    }

    /// For a host function that is about to be defined.
    pub fn check_against_modules(&self, name: &[u8], host: &HostType) -> Result<()> {
        let program = self.linker.program();
        if host.precedence != Precedence::Override && !program.imports(name) && program.find(name).is_none() {
            return Ok(());
        }
        let hosts = |other: &[u8]| (other == name).then_some(host);
        let is_live = |unit: &UnitId| self.members.get(unit).is_some_and(|member| member.liveness.check().is_ok());
        self.modules.ids().filter(is_live).filter_map(|unit| self.modules.get(unit)).try_for_each(
            |unit| match &**unit {
                Unit::Ir(unit) => check_ir(unit.module(), &hosts),
                Unit::Clif(batch) => check_clif(batch, &hosts),
            },
        )
    }
}

fn check_ir(module: &Arc<Module>, hosts: Hosts<'_, '_>) -> Result<()> {
    for id in module.global_ids() {
        let (global, name) = (&module[id], linked_name(module, id));
        let Some(host) = hosts(name) else { continue };
        let is_local = matches!(global.linkage, Linkage::Internal | Linkage::Private);
        let gives_way = !is_local || host.precedence == Precedence::Override;
        if !global.defined || (gives_way && matches!(global.kind, GlobalKind::Function { .. })) {
            Declared::Ir(Arc::clone(module), id).check_host(module.file_name(), name, &host.signature)?;
        }
    }
    Ok(())
}

fn check_clif(batch: &Batch, hosts: Hosts<'_, '_>) -> Result<()> {
    batch.functions().try_for_each(|(name, declared)| match hosts(name) {
        Some(host) => Declared::Clif(declared.clone()).check_host(clif::FILE_NAME, name, &host.signature),
        None => Ok(()),
    })
}
