//! Writes the `.eh_frame` records of a function whose frame is anchored at `rbp`, as those of both tiers are.
//!
//! The records are so alike that filling in a template is many times quicker than a general DWARF writer.

use farjit_link::{Relocation, RelocationKind, Section, SectionKind, Target};
use gimli::constants::*;

/// What follows `push rbp; mov rbp, rsp`, with which every function starts.
#[derive(Default)]
pub struct Prologue {
    /// In order of `end`.
    pub saved: Vec<SavedRegister>,
}

pub struct SavedRegister {
    /// The offset of the first instruction at which it has been saved.
    pub end: u32,
    /// Its number in instructions.
    pub encoding: u8,
    /// How many bytes below `rbp` it is.
    pub depth: u32,
}

#[derive(Clone, Copy)]
pub struct Handler {
    pub personality: Target,
    pub table: Target,
}

const RBP: u8 = 6;
const RSP: u8 = 7;
const RETURN_ADDRESS: u8 = 16;
/// DWARF's number for each register's number in instructions.
const DWARF_NUMBERS: [u8; 16] = [0, 2, 1, 3, RSP, RBP, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
const MINUS_EIGHT: u8 = 0x78;
const RELATIVE: u8 = DW_EH_PE_pcrel.0 | DW_EH_PE_sdata4.0;

const AT_ENTRY: [u8; 5] = [DW_CFA_def_cfa.0, RSP, 8, DW_CFA_offset.0 | RETURN_ADDRESS, 1];
const AFTER_PUSH: [u8; 5] = [DW_CFA_advance_loc.0 | 1, DW_CFA_def_cfa_offset.0, 16, DW_CFA_offset.0 | RBP, 2];
const AFTER_MOVE: [u8; 3] = [DW_CFA_advance_loc.0 | 3, DW_CFA_def_cfa_register.0, RBP];
const FRAME_SETUP_LENGTH: u32 = 4;

/// A CIE and an FDE for `length` bytes of section 0, from `start` on.
pub fn section(prologue: &Prologue, start: u32, length: u32, handler: Option<Handler>) -> Section {
    let mut records = Records { bytes: Vec::with_capacity(96), relocations: Vec::with_capacity(3) };
    records.record(|cie| {
        cie.put(&[0, 0, 0, 0, 1]);
        cie.put(if handler.is_some() { b"zPLR\0" } else { b"zR\0" });
        cie.put(&[1, MINUS_EIGHT, RETURN_ADDRESS]);
        if let Some(handler) = handler {
            cie.put(&[11, DW_EH_PE_absptr.0]);
            cie.pointer::<8>(RelocationKind::Absolute64, handler.personality, 0);
            cie.put(&[RELATIVE, RELATIVE]);
        } else {
            cie.put(&[1, RELATIVE]);
        }
        cie.put(&AT_ENTRY);
    });
    records.record(|fde| {
        let distance_to_cie = fde.bytes.len() as u32;
        fde.put(&distance_to_cie.to_le_bytes());
        fde.pointer::<4>(RelocationKind::Relative32, Target::Section(0), start.into());
        fde.put(&length.to_le_bytes());
        if let Some(handler) = handler {
            fde.put(&[4]);
            fde.pointer::<4>(RelocationKind::Relative32, handler.table, 0);
        } else {
            fde.put(&[0]);
        }
        fde.put(&AFTER_PUSH);
        fde.put(&AFTER_MOVE);
        let mut position = FRAME_SETUP_LENGTH;
        for saved in &prologue.saved {
            // A prologue is far shorter than 64 KiB, and saves registers right below `rbp`.
            let [low, high] = ((saved.end - position) as u16).to_le_bytes();
            let register = DW_CFA_offset.0 | DWARF_NUMBERS[usize::from(saved.encoding)];
            fde.put(&[DW_CFA_advance_loc2.0, low, high, register, (saved.depth / 8 + 2) as u8]);
            position = saved.end;
        }
    });
    Section::new(SectionKind::Unwind, 8, records.bytes, records.relocations)
}

struct Records {
    bytes: Vec<u8>,
    relocations: Vec<Relocation>,
}

impl Records {
    fn record(&mut self, write: impl FnOnce(&mut Self)) {
        let start = self.bytes.len();
        self.put(&[0; 4]);
        write(self);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), DW_CFA_nop.0);
        let length = (self.bytes.len() - start - 4) as u32;
        self.bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    fn put(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn pointer<const SIZE: usize>(&mut self, kind: RelocationKind, target: Target, addend: i64) {
        self.relocations.push(Relocation { offset: self.bytes.len() as u32, kind, target, addend });
        self.put(&[0; SIZE]);
    }
}
