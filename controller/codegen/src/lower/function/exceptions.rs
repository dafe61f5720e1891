//! Landing pads and the types that they catch.

use cranelift_codegen::ir;
use cranelift_codegen::ir::types::{I32, I64};
use farjit_ir::{Block, CallId, Error, Inst, Op, Result, TypeKind, Value, ValueKind};
use farjit_link::SymbolRef;
use rustc_hash::FxHashMap;

use super::Lowering;
use crate::lower::abi::Exit;
use crate::lower::repr::{self, Val};
use crate::{Clause, Exceptions, Pad};

#[derive(Default)]
pub struct PadTable {
    types: Vec<Option<SymbolRef>>,
    type_numbers: FxHashMap<Option<SymbolRef>, u32>,
    pads: Vec<Pad>,
    tags: FxHashMap<ir::Block, u32>,
}

impl Lowering<'_> {
    /// If `inst` is a `landingpad`, gives its block the two parameters that the unwinder sets.
    pub(super) fn declare_landing_pad(&mut self, inst: &Inst, block: ir::Block) -> Result<()> {
        let Op::LandingPad { cleanup, clauses } = inst.op else { return Ok(()) };
        let (e, values, ty) = (self.e, self.values, self.values[inst.result].ty);
        let mut pad = Pad { clauses: Vec::new(), cleanup };
        for &clause in &values[clauses] {
            pad.clauses.push(match (values[clause].kind, e.types.kind(values[clause].ty)) {
                (ValueKind::Aggregate(types), _) => {
                    Clause::Filter(values[types].iter().map(|&caught| self.type_number(caught)).collect::<Result<_>>()?)
                }
                (_, TypeKind::Array { len: 0, .. }) => Clause::Filter(Vec::new()),
                (_, TypeKind::Array { .. }) => Clause::Filter(vec![self.type_number(clause)?]),
                _ => Clause::Catch(self.type_number(clause)?),
            });
        }
        self.pads.tags.insert(block, self.pads.pads.len() as u32);
        self.pads.pads.push(pad);
        repr::check(e.types, ty)?;
        if !matches!(repr::part_types(e.types, ty)[..], [I64, I32 | I64] | []) {
            return Err(Error::unsupported(format_args!("a `landingpad` of type `{}`", e.types.display(ty))));
        }
        // Both arrive as whole registers. `receive_exception` narrows the selector once the block has begun.
        let registers = Val::of(ty, [I64, I64].map(|part| e.b.param(block, part)));
        self.define(inst.result, registers);
        Ok(())
    }

    pub(super) fn receive_exception(&mut self, pad: Value) -> Result<()> {
        let (e, registers) = (self.e, self.val(pad)?);
        let parts = repr::part_types(e.types, registers.ty).into_iter().zip(registers.parts);
        self.define(pad, Val::of(registers.ty, parts.map(|(part, register)| e.b.resize(part, register, false))));
        Ok(())
    }

    /// The index of a type's descriptor, or of null, in this function's table.
    pub fn type_number(&mut self, descriptor: Value) -> Result<u32> {
        let symbol = match (self.named_global(descriptor), self.values[descriptor].kind) {
            (Some(global), _) => Some(self.unit.symbol(global)),
            (None, ValueKind::Zero) => None,
            _ => return Err(Error::unsupported("an exception type that is neither a global nor null")),
        };
        let PadTable { types, type_numbers, .. } = &mut self.pads;
        Ok(*type_numbers.entry(symbol).or_insert_with(|| {
            types.push(symbol);
            types.len() as u32 - 1
        }))
    }

    pub(super) fn invoke(
        &mut self,
        from: Block,
        call: CallId,
        result: Value,
        normal: Block,
        unwind: Block,
    ) -> Result<()> {
        let b = &self.e.b;
        let (pad, mut args) = self.edge(from, unwind)?;
        let call = &self.body.calls[call.index()];
        if matches!(self.values[call.callee].kind, ValueKind::InlineAsm(_)) {
            return Err(Error::unsupported("inline assembly that may throw"));
        }
        let value = match self.builtin_call(call, result)? {
            None => self.ordinary_call(call, Exit::Invoke { tag: self.pads.tags[&pad], pad, args: &args })?,
            Some(value) => {
                // This cannot throw, but the back ends want every block to have a way in.
                let next = b.new_block();
                args.extend([ir::BlockArg::Value(b.constant(I64, 0)); 2]);
                b.branch(b.constant(I32, 0), (pad, &args), (next, &[]));
                b.start(next);
                value
            }
        };
        self.define_result(result, value);
        self.jump(from, normal)
    }

    pub(super) fn resume(&mut self, value: Value) -> Result<()> {
        let exception = self.val(value)?.parts.first().copied().filter(|&part| self.e.b.type_of(part) == I64);
        let exception =
            exception.ok_or_else(|| Error::unsupported("`resume` of a value that does not start with a pointer"))?;
        self.e.call_helper("_Unwind_Resume", &[exception], &[]);
        self.trap();
        Ok(())
    }

    pub(super) fn exceptions(self) -> Result<Option<Exceptions>> {
        let Some(personality) = self.body.personality.filter(|_| !self.pads.pads.is_empty()) else { return Ok(None) };
        let personality =
            self.named_global(personality).ok_or_else(|| Error::unsupported("a personality that is not a function"))?;
        Ok(Some(Exceptions {
            personality: self.unit.symbol(personality),
            types: self.pads.types,
            pads: self.pads.pads,
        }))
    }
}
