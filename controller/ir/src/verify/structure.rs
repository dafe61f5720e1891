//! What readers promise and passes may get wrong: that ids are in range, and that blocks and results are well formed.

use crate::{Block, Body, Module, Result, Value, ValueKind, Values};

pub(super) fn values(module: &Module, values: &Values) -> Result<()> {
    for (index, def) in values.defs.iter().enumerate() {
        let in_range = match def.kind {
            ValueKind::Global(global) | ValueKind::BlockAddress { function: global, .. } => {
                global.index() < module.globals.len()
            }
            ValueKind::Expr(expr) => expr.index() < values.exprs.len(),
            ValueKind::InlineAsm(asm) => (asm as usize) < values.asm.len(),
            _ => true,
        };
        require!(in_range, "a constant refers to something that does not exist");
        let mut parts_come_first = true;
        values.for_each_part(Value::new(index), |part| parts_come_first &= part.index() < index);
        require!(parts_come_first, "a constant is older than one of its parts");
    }
    Ok(())
}

pub(super) fn body(module: &Module, body: &Body) -> Result<()> {
    values(module, &body.values)?;
    let mut unplaced: Vec<_> = body.values.defs.iter().map(|def| matches!(def.kind, ValueKind::Result)).collect();
    for (number, range) in body.blocks.iter().enumerate() {
        let insts = body.insts.get(range.start as usize..range.end as usize).unwrap_or_default();
        let terminator = insts.iter().position(|inst| inst.op.is_terminator());
        require!(
            terminator.is_some_and(|at| at + 1 == insts.len()),
            "block {number} does not end with its only terminator"
        );
        for inst in insts {
            let is_fresh =
                inst.result == Value::NONE || unplaced.get_mut(inst.result.index()).is_some_and(std::mem::take);
            require!(is_fresh, "an instruction in block {number} lacks a result of its own");
            let mut in_range = inst.op.call().is_none_or(|call| call.index() < body.calls.len());
            if in_range {
                body.for_each_operand(&inst.op, |value| in_range &= value.index() < body.values.defs.len());
            }
            require!(in_range, "an instruction in block {number} uses a value that does not exist");
        }
        let mut in_range = true;
        body.for_each_successor(Block::new(number), |target| in_range &= target.index() < body.blocks.len());
        require!(in_range, "block {number} branches to a block that does not exist");
    }
    Ok(())
}
