//! Brings into a module the types and declarations that its text leaves to earlier modules.

use rustc_hash::FxHashMap;

use crate::passes::incremental::{Entry, declaration};
use crate::{Global, GlobalKind, Linkage, ParamAttrs, Result, Signature, Type, TypeKind, Types};

/// A declaration, with types of `types`, of what an earlier module has.
pub(super) fn declare(entry: &Entry, types: &Types) -> Result<Global> {
    let (from, global) = (&entry.module.types, &entry.module[entry.global]);
    let mut kind = global.kind.clone();
    if let GlobalKind::Function { attributes, .. } = &mut kind
        && let Some(params) = &mut attributes.params
    {
        let import = |param: &ParamAttrs| {
            Ok(ParamAttrs { by_value: param.by_value.map(|ty| types.import(from, ty)).transpose()?, ..*param })
        };
        *params = params.iter().map(import).collect::<Result<_>>()?;
    }
    Ok(Global {
        linkage: if global.linkage == Linkage::ExternWeak { Linkage::ExternWeak } else { Linkage::External },
        thread_local: global.thread_local,
        address_space: global.address_space,
        ..declaration(types, &kind, types.import(from, global.ty)?)
    })
}

impl Types {
    /// The id here of a type of another module.
    pub fn import(&self, from: &Types, ty: Type) -> Result<Type> {
        self.import_part(from, ty, &mut FxHashMap::default())
    }

    /// Types nest only so deep, but without `done` one that repeats its parts would take exponential time.
    fn import_part(&self, from: &Types, ty: Type, done: &mut FxHashMap<Type, Type>) -> Result<Type> {
        if let Some(&imported) = done.get(&ty) {
            return Ok(imported);
        }
        let mut kind = from.kind(ty).clone();
        let mut import = |part: &mut Type| self.import_part(from, *part, done).map(|imported| *part = imported);
        match &mut kind {
            TypeKind::Vector { element, .. } | TypeKind::Array { element, .. } => import(element)?,
            TypeKind::Struct { fields, .. } => fields.iter_mut().try_for_each(import)?,
            TypeKind::Function(Signature { result, params, .. }) => {
                params.iter_mut().chain([result]).try_for_each(import)?
            }
            _ => {}
        }
        let imported = self.intern(kind)?;
        done.insert(ty, imported);
        Ok(imported)
    }
}
