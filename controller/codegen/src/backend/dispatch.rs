//! Gives each hot site of an interpreter's computed `goto` its own copy of the dispatch.
//!
//! Copies in CLIF would multiply the edges, which the register allocator handles badly. So each site only gets room,
//! as breakpoints that need no register, and the machine code that follows it is copied there afterwards.

use std::ops::Range;

use cranelift_codegen::CompiledCode;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Function, Inst, InstBuilder, InstructionData, Opcode, SourceLoc};
use iced_x86::{Decoder, DecoderOptions, Mnemonic};

use super::policy;

/// Holds a site's register moves and the table jump.
const ROOM_BYTES: usize = 56;
const NOP: u8 = 0x90;
const SHORT_JUMP: u8 = 0xeb;

/// No instruction of a program has this location.
fn room_marker() -> SourceLoc {
    SourceLoc::new(u32::MAX - 1)
}

/// Must be the last change to a function, and be followed by [`fill_rooms`].
pub fn make_rooms(function: &mut Function) {
    let (layout, dfg) = (&function.layout, &function.dfg);
    let mut sites = SecondaryMap::<Block, Vec<Inst>>::new();
    for jump in layout.blocks().filter(|&block| !layout.is_cold(block)).filter_map(|block| layout.last_inst(block)) {
        if let InstructionData::Jump { destination, .. } = dfg.insts[jump]
            && let target = destination.block(&dfg.value_lists)
            && layout
                .block_insts(target)
                .take(policy::DISPATCH_INSTRUCTIONS)
                .any(|inst| dfg.insts[inst].opcode() == Opcode::BrTable)
        {
            sites[target].push(jump);
        }
    }
    for &jump in sites.values().filter(|jumps| jumps.len() >= policy::FEWEST_DISPATCH_SITES).flatten() {
        let mut cursor = FuncCursor::new(function).at_inst(jump).with_srcloc(room_marker());
        (0..ROOM_BYTES).for_each(|_| _ = cursor.ins().debugtrap());
    }
}

/// `code` is `compiled`'s, with every other change made.
pub fn fill_rooms(code: &mut [u8], compiled: &CompiledCode) {
    let marked = compiled.buffer.get_srclocs_sorted().iter().filter(|range| range.loc == room_marker());
    let rooms: Vec<_> =
        marked.flat_map(|range| breakpoint_runs(code, range.start as usize..range.end as usize)).collect();
    if rooms.is_empty() {
        return;
    }
    let mut fields: Vec<_> = compiled.buffer.relocs().iter().map(|relocation| relocation.offset as usize).collect();
    fields.sort_unstable();
    for room in rooms {
        match copy_onward(code, &room, &fields) {
            Some(copy) => code[room.start..][..copy.len()].copy_from_slice(&copy),
            None => skip(&mut code[room]),
        }
    }
}

/// The allocator may have put moves among the breakpoints.
fn breakpoint_runs(code: &[u8], within: Range<usize>) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    let decoder = Decoder::with_ip(64, &code[within.clone()], within.start as u64, DecoderOptions::NONE);
    for at in decoder.into_iter().filter(|inst| inst.mnemonic() == Mnemonic::Int3).map(|inst| inst.ip() as usize) {
        match runs.last_mut() {
            Some(run) if run.end == at => run.end += 1,
            _ => runs.push(at..at + 1),
        }
    }
    runs
}

/// The instructions from the end of a room to the next indirect jump, as they must be at its start. `None` if they do
/// not fit, do not run straight on, or hold one of the `fields` that the linker fills.
fn copy_onward(code: &[u8], room: &Range<usize>, fields: &[usize]) -> Option<Vec<u8>> {
    let (mut copy, mut at) = (Vec::new(), room.end);
    for _ in 0..ROOM_BYTES {
        let mut decoder = Decoder::with_ip(64, code.get(at..)?, at as u64, DecoderOptions::NONE);
        let inst = decoder.decode();
        let (start, end) = (at, inst.next_ip() as usize);
        at = end;
        let is_linked = fields.get(fields.partition_point(|&field| field < start)).is_some_and(|&field| field < end);
        match inst.mnemonic() {
            _ if is_linked => return None,
            Mnemonic::INVALID | Mnemonic::Call | Mnemonic::Ret | Mnemonic::Int3 | Mnemonic::Ud2 => return None,
            Mnemonic::Jmp if inst.near_branch_target() != 0 => at = inst.near_branch_target() as usize,
            _ if inst.near_branch_target() != 0 => return None,
            mnemonic => {
                let position = copy.len();
                copy.extend_from_slice(&code[start..end]);
                if inst.is_ip_rel_memory_operand() {
                    let distance = inst.ip_rel_memory_address().wrapping_sub((room.start + copy.len()) as u64) as i32;
                    let field = position + decoder.get_constant_offsets(&inst).displacement_offset();
                    copy[field..field + 4].copy_from_slice(&distance.to_le_bytes());
                }
                if mnemonic == Mnemonic::Jmp {
                    return (copy.len() <= room.len()).then_some(copy);
                }
            }
        }
    }
    None
}

fn skip(room: &mut [u8]) {
    room.fill(NOP);
    if let [opcode, distance, rest @ ..] = room {
        (*opcode, *distance) = (SHORT_JUMP, rest.len() as u8);
    }
}
