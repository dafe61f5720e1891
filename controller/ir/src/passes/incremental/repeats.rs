//! Finds the variables that a module only repeats.
//!
//! An equal name is not enough: to share two variables that differ, or to construct one twice, would be wrong code.

use rustc_hash::FxHashSet;

use super::{Origin, Reach, Scope, is_local, is_start_up, is_variable, mentioned};
use crate::{Global, GlobalId, GlobalKind, Linkage, Module, Result, print};

/// How far to follow pointers from one private constant to the next, and how many to look at in all.
const DEEPEST: u32 = 4;
const MOST_CONSTANTS: u32 = 4096;

pub(super) fn variables(scope: &Scope, module: &Module, origin: Origin) -> Result<Vec<GlobalId>> {
    let (linkage, reach) = match origin {
        // Assembly refers to a variable by its name in this module.
        Origin::Snippet if module.asm.is_empty() => (Linkage::Internal, Reach::Internal),
        Origin::File => (Linkage::External, Reach::External),
        Origin::Snippet | Origin::Typed => return Ok(Vec::new()),
    };
    let mut repeated = Vec::new();
    for id in module.global_ids() {
        let global = &module[id];
        if global.defined
            && global.linkage == linkage
            && is_variable(global)
            && !is_start_up(module.name(id))
            && let Some(earlier) = scope.find(module.name(id)).filter(|earlier| earlier.reach == reach)
            && are_equal((module, id), (&earlier.module, earlier.global), DEEPEST, &mut { MOST_CONSTANTS })?
        {
            repeated.push(id);
        }
    }
    if !repeated.is_empty() {
        let constructed = constructed(module)?;
        repeated.retain(|id| !constructed.contains(id));
        // A guard says whether its variable has been initialised, so it goes where that does.
        let names: FxHashSet<_> = repeated.iter().filter_map(|&id| module.name(id).strip_prefix(b"_Z")).collect();
        repeated.retain(|&id| module.name(id).strip_prefix(b"_ZGV").is_none_or(|guarded| names.contains(guarded)));
    }
    Ok(repeated)
}

/// What the front end's start-up code refers to.
fn constructed(module: &Module) -> Result<FxHashSet<GlobalId>> {
    let mut globals = FxHashSet::default();
    for id in module.global_ids().filter(|&id| module[id].defined && is_start_up(module.name(id))) {
        if let GlobalKind::Function { .. } = module[id].kind {
            globals.extend(mentioned(&module.body(id)?.0.values));
        }
    }
    Ok(globals)
}

type Defined<'a> = (&'a Module, GlobalId);

/// Whether two variables have the same type and first value.
fn are_equal((new, new_id): Defined, (old, old_id): Defined, depth: u32, budget: &mut u32) -> Result<bool> {
    let traits = |global: &Global| match global.kind {
        GlobalKind::Variable { constant, .. } if global.defined => Some((constant, global.thread_local, global.align)),
        _ => None,
    };
    if depth == 0 || *budget == 0 || traits(&new[new_id]).is_none_or(|new| Some(new) != traits(&old[old_id])) {
        return Ok(false);
    }
    if new.types.import(&old.types, old[old_id].ty).ok() != Some(new[new_id].ty) {
        return Ok(false);
    }
    *budget -= 1;
    let (new_value, old_value) = (new.initializer(new_id)?, old.initializer(old_id)?);
    let ((new_text, new_targets), (old_text, old_targets)) =
        (print::shape(new, &new_value), print::shape(old, &old_value));
    if new_text != old_text {
        return Ok(false);
    }
    for (new_target, old_target) in new_targets.into_iter().zip(old_targets) {
        let is_same = match &new[new_target] {
            Global { linkage: Linkage::Private, kind: GlobalKind::Variable { constant: true, .. }, .. } => {
                are_equal((new, new_target), (old, old_target), depth - 1, budget)?
            }
            _ => !is_local(&new[new_target]) && new.name(new_target) == old.name(old_target),
        };
        if !is_same {
            return Ok(false);
        }
    }
    Ok(true)
}
