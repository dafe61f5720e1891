//! Rewrites a few instructions into the forms for which x86 has something shorter.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I16, I32, I64};
use cranelift_codegen::ir::{Function, Inst, InstBuilder, InstructionData, Opcode, Type, Value};

use super::{constant, definition, instructions};

pub fn rewrite(function: &mut Function) {
    for (_, inst) in instructions(function) {
        match function.dfg.insts[inst] {
            InstructionData::Unary { opcode: opcode @ (Opcode::Uextend | Opcode::Sextend), arg } => {
                extend_while_loading(function, inst, arg, opcode == Opcode::Sextend)
            }
            InstructionData::Binary { opcode: Opcode::Band, args } => mask_by_extending(function, inst, args),
            InstructionData::Brif { arg, .. } => test_the_next_value(function, inst, arg),
            _ => None,
        };
    }
    function.dfg.resolve_all_aliases();
}

fn extending_load(from: Type, signed: bool) -> Option<Opcode> {
    let opcodes = match from {
        I8 => [Opcode::Uload8, Opcode::Sload8],
        I16 => [Opcode::Uload16, Opcode::Sload16],
        I32 => [Opcode::Uload32, Opcode::Sload32],
        _ => return None,
    };
    Some(opcodes[usize::from(signed)])
}

/// Cranelift joins a load with its extension only if that is its one use, with no other access in between.
fn extend_while_loading(function: &mut Function, extension: Inst, narrow: Value, signed: bool) -> Option<()> {
    let (from, source) = (function.dfg.value_type(narrow), function.dfg.value_def(narrow).inst()?);
    let wanted = extending_load(from, signed)?;
    let wide = match function.dfg.insts[source] {
        InstructionData::Load { opcode: Opcode::Load, arg, flags, offset } => {
            let mut cursor = FuncCursor::new(function).at_inst(source);
            cursor.use_srcloc(source);
            let (load, dfg) = cursor.ins().Load(wanted, I64, flags, offset, arg);
            let wide = dfg.first_result(load);
            function.replace(source).ireduce(from, wide);
            wide
        }
        InstructionData::Unary { opcode: Opcode::Ireduce, arg }
            if definition(&function.dfg, arg)?.opcode() == wanted =>
        {
            arg
        }
        _ => return None,
    };
    let result = function.dfg.first_result(extension);
    match function.dfg.value_type(result) {
        to if to == function.dfg.value_type(wide) => {
            function.dfg.clear_results(extension);
            function.dfg.change_to_alias(result, wide);
            function.layout.remove_inst(extension);
        }
        to if to.bits() < function.dfg.value_type(wide).bits() => _ = function.replace(extension).ireduce(to, wide),
        _ => {}
    }
    Some(())
}

/// `movzx` needs no constant, and leaves its operand alone.
fn mask_by_extending(function: &mut Function, mask: Inst, [value, bits]: [Value; 2]) -> Option<()> {
    let ty = function.dfg.value_type(value);
    let narrow = match constant(&function.dfg, bits)? {
        0xff => I8,
        0xffff => I16,
        0xffff_ffff => I32,
        _ => return None,
    };
    (ty.bits() > narrow.bits()).then(|| {
        let low = FuncCursor::new(function).at_inst(mask).ins().ireduce(narrow, value);
        function.replace(mask).uextend(ty, low);
    })
}

/// The optimiser turns `i + 1 == n` into `i == n - 1`. At the end of a loop that keeps both `i` and `i + 1` alive,
/// which costs a move and a jump on every trip.
fn test_the_next_value(function: &mut Function, branch: Inst, condition: Value) -> Option<()> {
    let dfg = &function.dfg;
    let InstructionData::IntCompare { cond: cond @ (IntCC::Equal | IntCC::NotEqual), args: [old, limit], .. } =
        definition(dfg, condition)?
    else {
        return None;
    };
    let (limit, ty) = (constant(dfg, limit)?, dfg.value_type(old));
    let (next, step) = dfg.inst_values(branch).find_map(|next| match definition(dfg, next)? {
        InstructionData::Binary { opcode: Opcode::Iadd, args: [base, step] } if base == old => {
            Some((next, constant(dfg, step)?))
        }
        InstructionData::Binary { opcode: Opcode::Isub, args: [base, step] } if base == old => {
            Some((next, constant(dfg, step)?.wrapping_neg()))
        }
        _ => None,
    })?;
    let mut cursor = FuncCursor::new(function).at_inst(branch);
    let limit = cursor.ins().iconst(ty, (limit.wrapping_add(step) as u64 & u64::MAX >> (64 - ty.bits())) as i64);
    let condition = cursor.ins().icmp(cond, next, limit);
    function.dfg.inst_args_mut(branch)[0] = condition;
    Some(())
}
