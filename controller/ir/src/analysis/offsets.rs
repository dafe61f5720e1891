//! Constant distances between addresses.

use crate::{Body, Module, Type, TypeKind, Value};

/// How far a `getelementptr` moves a pointer, if all its indices are plain constants.
#[inline]
pub(crate) fn constant_offset(module: &Module, body: &Body, source: Type, indices: &[Value]) -> Option<i64> {
    let (types, values) = (&module.types, &body.values);
    let (mut ty, mut total) = (source, 0_i64);
    for (position, &index) in indices.iter().enumerate() {
        let bits = values.bits(index)?;
        let unused = 64 - types.int_bits(values[index].ty)?;
        let steps = |element: Type| ((bits << unused) as i64 >> unused).checked_mul(types[element].size as i64);
        let offset;
        (ty, offset) = match *types.kind(ty) {
            _ if position == 0 => (ty, steps(ty)?),
            TypeKind::Array { element, .. } => (element, steps(element)?),
            _ => types.member(ty, bits).map(|(field, offset)| (field, offset as i64))?,
        };
        total = total.checked_add(offset)?;
    }
    Some(total)
}
