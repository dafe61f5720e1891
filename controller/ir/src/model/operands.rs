//! Which values each operation uses.

use crate::{Arm, Body, CallId, List, Op, Value, Values};

/// The operands that lie outside an operation.
enum Pooled {
    None,
    List(List<Value>),
    Arms(List<Arm>),
    Call(CallId),
}

impl Op {
    /// Visits the operands that the operation holds itself, and says where those after them are.
    #[inline(always)]
    fn walk(&mut self, mut visit: impl FnMut(&mut Value)) -> Pooled {
        match self {
            Op::FNeg(a)
            | Op::Freeze(a)
            | Op::VaArg(a)
            | Op::Resume(a)
            | Op::Return(Some(a))
            | Op::Cast { value: a, .. }
            | Op::Alloca { count: a, .. }
            | Op::Load { pointer: a, .. }
            | Op::ExtractValue { aggregate: a, .. }
            | Op::Branch { condition: a, .. }
            | Op::Switch { value: a, .. }
            | Op::IndirectBr { address: a, .. } => visit(a),
            Op::Binary { lhs: a, rhs: b, .. }
            | Op::ICmp { lhs: a, rhs: b, .. }
            | Op::FCmp { lhs: a, rhs: b, .. }
            | Op::Store { pointer: a, value: b, .. }
            | Op::AtomicRmw { pointer: a, value: b, .. }
            | Op::ExtractElement { vector: a, index: b }
            | Op::ShuffleVector { first: a, second: b, .. }
            | Op::InsertValue { aggregate: a, element: b, .. } => [a, b].into_iter().for_each(visit),
            Op::Select { condition: a, then: b, otherwise: c }
            | Op::CmpXchg { pointer: a, expected: b, new: c, .. }
            | Op::InsertElement { vector: a, element: b, index: c } => [a, b, c].into_iter().for_each(visit),
            Op::GetElementPtr { base, indices, .. } => {
                visit(base);
                return Pooled::List(*indices);
            }
            Op::LandingPad { clauses, .. } => return Pooled::List(*clauses),
            Op::Phi(arms) => return Pooled::Arms(*arms),
            Op::Call(call) | Op::Invoke { call, .. } | Op::CallBr { call, .. } => return Pooled::Call(*call),
            Op::Fence { .. } | Op::Return(None) | Op::Jump(_) | Op::Unreachable => {}
        }
        Pooled::None
    }
}

impl Values {
    /// Leaves out the operands of a call, which only its body knows.
    #[inline]
    pub(crate) fn for_each_operand(&self, op: &Op, mut visit: impl FnMut(Value)) {
        match { *op }.walk(|operand| visit(*operand)) {
            Pooled::List(list) => self[list].iter().copied().for_each(visit),
            Pooled::Arms(arms) => self[arms].iter().for_each(|arm| visit(arm.value)),
            Pooled::Call(_) | Pooled::None => {}
        }
    }
}

impl Body {
    /// Visits the values that `op` uses, a phi's included.
    #[inline]
    pub fn for_each_operand(&self, op: &Op, mut visit: impl FnMut(Value)) {
        if let Some(call) = op.call() {
            let call = &self.calls[call.index()];
            visit(call.callee);
            self.values[call.args].iter().copied().for_each(visit);
        } else {
            self.values.for_each_operand(op, visit);
        }
    }

    /// Replaces each value that `op` uses, a phi's included.
    #[inline]
    pub fn map_operands(&mut self, op: &mut Op, map: impl Fn(Value) -> Value) {
        let Values { lists, arms, .. } = &mut self.values;
        let replace = |operand: &mut Value| *operand = map(*operand);
        match op.walk(replace) {
            Pooled::None => {}
            Pooled::List(list) => lists[list].iter_mut().for_each(replace),
            Pooled::Arms(list) => arms[list].iter_mut().for_each(|arm| replace(&mut arm.value)),
            Pooled::Call(call) => {
                let call = &mut self.calls[call.index()];
                replace(&mut call.callee);
                lists[call.args].iter_mut().for_each(replace);
            }
        }
    }
}
