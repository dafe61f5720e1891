//! Calls and entries that use registers which Cranelift will not: a helper in the executor moves every register
//! to or from a *register file* in memory.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::{I8, I64};

use super::call::{Callee, Exit, Flat};
use super::classify::{Abi, Piece, Place, WINDOWS_GPRS, gpr};
use crate::lower::ops::{Address, Emitter};
use crate::lower::repr::Parts;
use crate::{Name, Thunk, runtime};

// The file holds the 16 integer registers, the address to go on to instead of returning, and the 16 `ymm` registers.
const TAIL_TARGET: u64 = 128;
const VECTORS: u64 = 144;
const FILE_BYTES: u64 = VECTORS + 16 * 32;

/// Where the registers and the stack arguments of one call are.
#[derive(Clone, Copy)]
pub struct Bridge {
    pub file: Address,
    pub stack: Address,
}

impl Bridge {
    pub fn locate(self, place: Place) -> Address {
        match place {
            Place::Gpr(number) => self.file.plus(8 * u64::from(number)),
            Place::Vector(half) => self.file.plus(VECTORS + 16 * u64::from(half)),
            Place::Stack(offset) | Place::Copy { offset, .. } => self.stack.plus(offset.into()),
            Place::X87 => unreachable!("the x87 stack passes the bridge untouched"),
        }
    }
}

/// `push rax; lea rax, [the code after this thunk]; jmp enter`.
pub fn entry_thunk(abi: &Abi) -> Thunk {
    let enter = if abi.has_wide_vectors() { "farjit.bridge.enter_avx" } else { "farjit.bridge.enter" };
    Thunk {
        code: vec![0x50, 0x48, 0x8d, 0x05, 8, 0, 0, 0, 0xe9, 0, 0, 0, 0],
        branches: vec![(9, runtime::listed(enter))],
        has_frame: true,
    }
}

impl Emitter<'_> {
    pub(super) fn bridged_call(&self, abi: &Abi, callee: Callee, wires: &[Value], exit: Exit<'_>) -> Parts {
        let bridge = Bridge { file: self.scratch(FILE_BYTES), stack: self.scratch(abi.stack_bytes.into()) };
        self.put_on_bridge(bridge, &abi.args, wires);
        if abi.prototype.variadic && abi.is_windows() {
            for (piece, &wire) in abi.args.iter().zip(wires) {
                if let Place::Vector(half) = piece.place {
                    self.store_part(bridge.locate(Place::Gpr(WINDOWS_GPRS[usize::from(half / 2)])), wire);
                }
            }
        } else if abi.prototype.variadic {
            self.store_part(bridge.locate(Place::Gpr(gpr::RAX)), self.b.constant(I8, abi.xmms.into()));
        }
        let helper = if abi.has_wide_vectors() { "farjit.bridge.call_avx" } else { "farjit.bridge.call" };
        let mut flat = Flat::default();
        flat.args.extend([
            self.address_value(bridge.file),
            self.callee_address(callee),
            self.address_value(bridge.stack),
        ]);
        flat.args.extend([abi.stack_bytes, abi.stack_align].map(|number| self.b.constant(I64, number.into())));
        self.emit_call(Ok(Name::Symbol(runtime::listed(helper))), &flat, &[], exit);
        let in_registers = abi.results.iter().filter(|piece| piece.place != Place::X87);
        in_registers.map(|piece| self.load_part(piece.wire(), bridge.locate(piece.place))).collect()
    }

    /// Leaves the arguments on this function's own bridge, which then jumps to `callee`.
    pub(super) fn bridged_tail_call(&self, own: Bridge, abi: &Abi, callee: Callee, wires: &[Value]) {
        // A `byval` argument may be copied from a place that another is about to take.
        let staged = Bridge { file: own.file, stack: self.scratch(abi.stack_bytes.into()) };
        self.put_on_bridge(staged, &abi.args, wires);
        self.copy("memcpy", own.stack, staged.stack, self.b.constant(I64, abi.stack_bytes.into()));
        self.store_part(own.file.plus(TAIL_TARGET), self.callee_address(callee));
    }

    pub(super) fn put_on_bridge(&self, bridge: Bridge, pieces: &[Piece], wires: &[Value]) {
        for (piece, &wire) in pieces.iter().zip(wires) {
            match piece.place {
                Place::X87 => {}
                Place::Copy { size, .. } => {
                    self.copy(
                        "memcpy",
                        bridge.locate(piece.place),
                        Address::at(wire),
                        self.b.constant(I64, size.into()),
                    );
                }
                place => self.store_part(bridge.locate(place), wire),
            }
        }
    }
}
