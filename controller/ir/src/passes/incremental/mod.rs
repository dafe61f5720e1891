//! Lets a stream of modules build on one another. `docs/runtimes.md` gives the rules.
//!
//! Only headers change. A body is decoded only if it is start-up code, and its module repeats a variable.

mod repeats;
mod scope;

use rustc_hash::FxHashSet;

pub use self::scope::{Admitted, Entry, Reach, Scope};
use crate::{
    Global, GlobalId, GlobalKind, Initializer, Linkage, Module, Result, Type, TypeKind, Types, ValueKind, Values,
    Visibility,
};

/// What a module is to those before it, which decides what its local definitions mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The next piece of one translation unit. An internal variable that it repeats is the earlier one.
    Snippet,
    /// A translation unit by itself, whose internal variables are its own. It may be a new edition of an earlier one,
    /// so an external variable that it repeats is the earlier one.
    File,
    /// A few definitions that a person typed. They hide nothing from the next few.
    Typed,
}

/// The beginnings of the names that front ends give to each module's own start-up code and data.
const START_UP: &[&[u8]] = &[
    b"_GLOBAL__sub_I_",
    b"_GLOBAL__I_",
    b"_GLOBAL__D_",
    b"__cxx_global_var_init",
    b"__cxx_global_array_dtor",
    b"__tls_init",
    b"__tls_guard",
    b"__cuda_module_ctor",
    b"__cuda_module_dtor",
    b"__cuda_register_globals",
    b"__cuda_fatbin_wrapper",
    b"__cuda_gpubin_handle",
    b"__hip_module_ctor",
    b"__hip_module_dtor",
    b"__hip_register_globals",
    b"__hip_fatbin_wrapper",
];

fn is_start_up(name: &[u8]) -> bool {
    START_UP.iter().any(|start| name.starts_with(start))
}

fn is_local(global: &Global) -> bool {
    matches!(global.linkage, Linkage::Internal | Linkage::Private)
}

fn is_variable(global: &Global) -> bool {
    matches!(global.kind, GlobalKind::Variable { .. })
}

/// Whether a global is a vtable, a typeinfo or a part of one, and would clash with a repeat.
fn is_strong_class_data(module: &Module, id: GlobalId) -> bool {
    let global = &module[id];
    global.defined && global.linkage == Linkage::External && is_variable(global) && module.name(id).starts_with(b"_ZT")
}

/// The definitions that give way to one that exists already. [`Scope::admit`] must be told which of them do.
pub fn yielding(module: &Module) -> impl Iterator<Item = GlobalId> {
    use Linkage::*;
    module.global_ids().filter(|&id| {
        let is_weak = matches!(module[id].linkage, LinkOnceAny | LinkOnceOdr | WeakAny | WeakOdr);
        (is_weak || is_strong_class_data(module, id)) && !module.name(id).is_empty() && !is_start_up(module.name(id))
    })
}

impl Scope {
    /// Makes `module` fit to follow the modules of this scope. `existing` are those of [`yielding`] whose names the JIT
    /// or a library defines. The scope knows the module only once it is given to [`Self::record`].
    pub fn admit(&mut self, module: &mut Module, origin: Origin, existing: &[GlobalId]) -> Result<Admitted> {
        let mut admitted = self.next_admission();
        for id in module.global_ids() {
            if !module[id].defined {
                module.global_mut(id).visibility = Visibility::Default;
            } else if is_strong_class_data(module, id) {
                module.global_mut(id).linkage = Linkage::WeakOdr;
            }
        }
        let repeated = repeats::variables(self, module, origin)?;
        give_up(module, existing.iter().copied().chain(repeated).collect())?;
        for id in module.global_ids() {
            self.publish(module, id, origin, &mut admitted);
        }
        Ok(admitted)
    }

    /// Binds a declaration to an earlier module's internal definition, or offers a definition to later modules.
    fn publish(&self, module: &mut Module, id: GlobalId, origin: Origin, admitted: &mut Admitted) {
        let (global, name) = (&module[id], module.name(id));
        if name.is_empty() || name.starts_with(b"llvm.") && !module.is_intrinsic(id) {
            return;
        }
        let name: Box<[u8]> = name.into();
        let unique = || [&name, format!(".module{}", admitted.number()).as_bytes()].concat();
        let is_literal = global.linkage == Linkage::Private || name.starts_with(b".str");
        let (exported, reach) = match global {
            Global { defined: false, .. } | Global { linkage: Linkage::AvailableExternally, .. } => {
                match self.find(&name) {
                    Some(earlier) if earlier.reach == Reach::Internal && !global.defined => {
                        return module.rename(id, earlier.link_name());
                    }
                    _ => (id, Reach::Declared),
                }
            }
            // The linker drops it along with its group.
            Global { comdat: Some(_), .. } if is_local(global) => return,
            _ if is_start_up(&name) => {
                module.rename(id, &unique());
                module.global_mut(id).linkage = Linkage::External;
                (id, Reach::Internal)
            }
            Global { kind: GlobalKind::Function { .. }, comdat: None, .. } if origin == Origin::Typed => {
                module.global_mut(id).linkage = Linkage::External;
                (id, Reach::External)
            }
            _ if !is_local(global) => (id, Reach::External),
            _ if is_literal && origin != Origin::Typed => return,
            _ => (add_alias(module, id, &unique()), Reach::Internal),
        };
        admitted.offer(name, id, exported, reach);
    }
}

/// The definition keeps its own name, which assembly, errors and stack traces use.
fn add_alias(module: &mut Module, target: GlobalId, name: &[u8]) -> GlobalId {
    let Global { ty, thread_local, .. } = module[target];
    let hidden = Global { thread_local, visibility: Visibility::Hidden, ..Global::external(GlobalKind::Alias, ty) };
    let alias = module.add_global(name, hidden);
    let mut values = Values::default();
    let root = values.add(Type::PTR, ValueKind::Global(target));
    module.set_initializer(alias, Initializer { values, root });
    alias
}

/// Turns definitions into references to earlier ones. An alias that stays needs its target to stay as well.
fn give_up(module: &mut Module, mut leaving: FxHashSet<GlobalId>) -> Result<()> {
    let is_indirect = |id: &GlobalId| matches!(module[*id].kind, GlobalKind::Alias | GlobalKind::IFunc);
    if leaving.is_empty() {
        return Ok(());
    }
    let mut staying: Vec<_> = module.global_ids().filter(is_indirect).filter(|id| !leaving.contains(id)).collect();
    while let Some(alias) = staying.pop() {
        let target = module.initializer(alias)?;
        staying.extend(mentioned(&target.values).filter(|target| leaving.remove(target)).filter(is_indirect));
    }
    for id in leaving {
        let Global { ref kind, ty, linkage, thread_local, comdat, .. } = module[id];
        // Every definition of such a function means the same, so this one may still be inlined.
        let keeps_body =
            matches!(kind, GlobalKind::Function { .. }) && matches!(linkage, Linkage::LinkOnceOdr | Linkage::WeakOdr);
        let declaration =
            Global { name: module[id].name, thread_local, comdat, ..declaration(&module.types, kind, ty) };
        *module.global_mut(id) = match keeps_body {
            true => Global { defined: true, linkage: Linkage::AvailableExternally, ..declaration },
            false => declaration,
        };
    }
    Ok(())
}

/// How to refer to a definition of this kind and type.
pub(crate) fn declaration(types: &Types, kind: &GlobalKind, ty: Type) -> Global {
    match *kind {
        GlobalKind::Function { .. } => Global::external(kind.clone(), ty),
        GlobalKind::Variable { constant, .. } => Global::external(GlobalKind::Variable { constant, zeroed: false }, ty),
        _ if matches!(types.kind(ty), TypeKind::Function(_)) => Global::function(ty),
        _ => Global::variable(ty),
    }
}

fn mentioned(values: &Values) -> impl Iterator<Item = GlobalId> {
    values.defs.iter().filter_map(|def| match def.kind {
        ValueKind::Global(global) | ValueKind::BlockAddress { function: global, .. } => Some(global),
        _ => None,
    })
}
