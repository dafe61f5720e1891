//! Turns a branch on two comparisons at once into two branches, which spares making a number of each.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{DataFlowGraph, Function, InstBuilder, InstructionData, Opcode, Value};

use super::{definition, use_counts};

pub fn split_branches(function: &mut Function) {
    let uses = use_counts(function);
    let mut cursor = FuncCursor::new(function);
    while let Some(block) = cursor.next_block() {
        let Some(branch) = cursor.func.layout.last_inst(block) else { continue };
        while let InstructionData::Brif { opcode, arg, blocks: [then, otherwise] } = cursor.func.dfg.insts[branch]
            && let Some((operation, [first, second])) = combination(&cursor.func.dfg, arg)
            && uses[arg] <= 1
            && [first, second].iter().all(|&side| is_test(&cursor.func.dfg, side, 3))
        {
            let (layout, dfg) = (&mut cursor.func.stencil.layout, &mut cursor.func.stencil.dfg);
            let rest = dfg.make_block();
            layout.insert_block_after(rest, block);
            if layout.is_cold(block) {
                layout.set_cold(rest);
            }
            let last = dfg.make_inst(InstructionData::Brif { opcode, arg: second, blocks: [then, otherwise] });
            layout.append_inst(last, rest);
            // The new block is the second target, so that it is laid out next.
            let decided = if operation == Opcode::Bor { then } else { otherwise }.deep_clone(&mut dfg.value_lists);
            let blocks = [decided, dfg.block_call(rest, &[])];
            cursor.goto_inst(branch);
            let arg = if operation == Opcode::Bor { first } else { negate(&mut cursor, first) };
            cursor.func.dfg.insts[branch] = InstructionData::Brif { opcode, arg, blocks };
        }
        cursor.goto_bottom(block);
    }
}

fn combination(dfg: &DataFlowGraph, value: Value) -> Option<(Opcode, [Value; 2])> {
    match definition(dfg, value)? {
        InstructionData::Binary { opcode: opcode @ (Opcode::Band | Opcode::Bor), args } => Some((opcode, args)),
        _ => None,
    }
}

/// Whether `value` is a comparison, or combines some to at most `depth` levels.
fn is_test(dfg: &DataFlowGraph, value: Value, depth: u32) -> bool {
    matches!(definition(dfg, value), Some(InstructionData::IntCompare { .. } | InstructionData::FloatCompare { .. }))
        || (depth > 0
            && combination(dfg, value)
                .is_some_and(|(_, sides)| sides.iter().all(|&side| is_test(dfg, side, depth - 1))))
}

/// A value that is zero exactly when `condition` is not.
pub fn negate(cursor: &mut FuncCursor, condition: Value) -> Value {
    negate_within(cursor, condition, is_test(&cursor.func.dfg, condition, 4))
}

fn negate_within(cursor: &mut FuncCursor, condition: Value, is_test: bool) -> Value {
    match definition(&cursor.func.dfg, condition) {
        Some(InstructionData::IntCompare { cond, args: [left, right], .. }) => {
            cursor.ins().icmp(cond.complement(), left, right)
        }
        Some(InstructionData::FloatCompare { cond, args: [left, right], .. }) => {
            cursor.ins().fcmp(cond.complement(), left, right)
        }
        Some(InstructionData::Binary { opcode, args }) if is_test => {
            let [left, right] = args.map(|side| negate_within(cursor, side, true));
            if opcode == Opcode::Bor { cursor.ins().band(left, right) } else { cursor.ins().bor(left, right) }
        }
        _ => {
            let ty = cursor.func.dfg.value_type(condition);
            let zero = cursor.ins().iconst(ty, 0);
            cursor.ins().icmp(IntCC::Equal, condition, zero)
        }
    }
}
