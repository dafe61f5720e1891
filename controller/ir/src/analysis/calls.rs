//! What is known about a call from its callee.

use crate::{Body, Call, FunctionFlags, GlobalKind, Inst, Module, Op, Type, TypeKind, Value};

impl Module {
    /// The flags of a call together with those of the function that it names.
    #[inline]
    pub fn call_flags(&self, body: &Body, call: &Call) -> FunctionFlags {
        match body.values.global(call.callee).map(|callee| &self[callee].kind) {
            Some(GlobalKind::Function { attributes, .. }) => call.attributes.function | attributes.function,
            _ => call.attributes.function,
        }
    }

    /// Whether any call in `body` [returns twice](Self::returns_twice).
    pub fn calls_returns_twice(&self, body: &Body) -> bool {
        body.calls.iter().any(|call| self.returns_twice(body, call))
    }

    /// Whether `call` is of `setjmp` or the like. Hand-written declarations lack the attribute, so names count too.
    #[inline]
    pub fn returns_twice(&self, body: &Body, call: &Call) -> bool {
        self.call_flags(body, call).contains(FunctionFlags::RETURNS_TWICE)
            || matches!(
                self.callee_name(body, call),
                b"setjmp"
                    | b"_setjmp"
                    | b"sigsetjmp"
                    | b"__sigsetjmp"
                    | b"getcontext"
                    | b"vfork"
                    | b"llvm.eh.sjlj.setjmp"
            )
    }

    /// Whether `call` is of `llvm.lifetime.start` or `llvm.lifetime.end`, which compile to nothing.
    #[inline]
    pub fn is_lifetime_marker(&self, body: &Body, call: &Call) -> bool {
        starts_lifetime(self.callee_name(body, call)).is_some()
    }

    #[inline]
    fn callee_name(&self, body: &Body, call: &Call) -> &[u8] {
        body.values.global(call.callee).map_or(&[], |callee| self.name(callee))
    }
}

/// `None` unless this is the name of a lifetime marker.
#[inline]
fn starts_lifetime(name: &[u8]) -> Option<bool> {
    let which = name.strip_prefix(b"llvm.lifetime.")?;
    let starts = which.starts_with(b"start");
    (starts || which.starts_with(b"end")).then_some(starts)
}

/// A call of an intrinsic whose effect on memory is known exactly.
#[derive(Clone, Copy)]
pub(crate) enum MemoryCall {
    LifetimeStart(Value),
    LifetimeEnd(Value),
    /// The two ranges may overlap.
    Copy {
        to: Value,
        from: Value,
        len: u64,
    },
    Fill {
        to: Value,
        byte: u8,
        len: u64,
    },
}

impl MemoryCall {
    /// The verifier leaves the signatures of intrinsics alone, so this assumes nothing of them.
    #[inline]
    pub fn of(module: &Module, body: &Body, inst: &Inst) -> Option<Self> {
        let (Op::Call(call), Value::NONE) = (inst.op, inst.result) else { return None };
        let (call, values) = (&body.calls[call.index()], &body.values);
        let full_name = module.callee_name(body, call);
        let name = full_name.strip_prefix(b"llvm.")?;
        let is_pointer = |value: Value| matches!(module.types.kind(values[value].ty), TypeKind::Pointer { .. });
        match values[call.args] {
            [pointer] | [_, pointer] => Some(if starts_lifetime(full_name)? {
                Self::LifetimeStart(pointer)
            } else {
                Self::LifetimeEnd(pointer)
            }),
            [to, from, len, volatile] if values.bits(volatile) == Some(0) && is_pointer(to) => {
                let len = values.bits(len)?;
                if (name.starts_with(b"memcpy.") || name.starts_with(b"memmove.")) && is_pointer(from) {
                    Some(Self::Copy { to, from, len })
                } else if name.starts_with(b"memset.") && values[from].ty == Type::I8 {
                    Some(Self::Fill { to, byte: values.bits(from)? as u8, len })
                } else {
                    None
                }
            }
            _ => None,
        }
    }
}
