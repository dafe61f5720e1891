//! Makes constants and fixed addresses again where they are used.
//!
//! The optimiser shares them and takes them out of loops. Outside a tight loop each then costs a register or a
//! reload, which is more than the one instruction that makes it.

use cranelift_codegen::ir::{Function, Opcode, Value};
use rustc_hash::FxHashMap;

use super::{TightLoops, definition, instructions, map_operands};

pub fn constants(function: &mut Function, tight: &TightLoops) {
    // Those that have been made since the last call or the start of the block.
    let mut made = FxHashMap::<Value, Value>::default();
    for (block, user) in instructions(function) {
        let keeps_hoisted = tight[block].is_some() && !function.layout.is_cold(block);
        let opcode = function.dfg.insts[user].opcode();
        map_operands(function, user, |function, value| {
            let is_wanted = match definition(&function.dfg, value).map(|data| data.opcode()) {
                Some(Opcode::Iconst) => true,
                Some(
                    Opcode::SymbolValue | Opcode::StackAddr | Opcode::F32const | Opcode::F64const | Opcode::Vconst,
                ) => !keeps_hoisted,
                _ => false,
            };
            if !is_wanted {
                return value;
            }
            *made.entry(value).or_insert_with(|| {
                let original = function.dfg.value_def(value).unwrap_inst();
                let copy = function.dfg.clone_inst(original);
                function.layout.insert_inst(copy, user);
                function.dfg.first_result(copy)
            })
        });
        if opcode.is_call() || opcode.is_terminator() {
            made.clear();
        }
    }
}
