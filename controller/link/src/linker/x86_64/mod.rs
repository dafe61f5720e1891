//! Applies x86-64 relocations, and makes the slots and veneers that reach any distance.

mod exit_handlers;
mod formula;
mod tls;

use std::ops::Range;

use farjit_protocol::RemoteAddr;
use rustc_hash::FxHashMap;

use self::formula::{Field, Origin, Term};
pub(super) use self::formula::{Formula, R_ABSOLUTE_64};
use super::Linker;
use super::functions::FunctionId;
use super::memory::{Holder, Space};
use super::values::Value;
use crate::error::shown;
use crate::{Error, Result, SectionKind};

const CALL: u8 = 0xe8;
const JMP: u8 = 0xe9;
const LEA: u8 = 0x8d;
const NOP: u8 = 0x90;
const INT3: u8 = 0xcc;
/// Pads a `call` without adding an instruction.
const ADDRESS_SIZE_PREFIX: u8 = 0x67;
/// The addend of a field that ends its instruction.
const ENDS_INSTRUCTION: i64 = -4;

/// A section while it is relocated.
pub(super) struct Contents<'a> {
    pub bytes: &'a mut [u8],
    pub address: RemoteAddr,
    pub holder: Holder,
    pub is_code: bool,
    /// Whether its calls may be patched later.
    pub calls_follow: bool,
    /// The function whose final code this is about to become, and where that starts.
    pub own_code: Option<(FunctionId, RemoteAddr)>,
    /// The block of thread-locals that the local-dynamic model has been used for.
    pub local_block: Option<u32>,
    /// The field of a call that has been rewritten away.
    pub removed_call: Option<usize>,
}

impl<'a> Contents<'a> {
    pub fn new(bytes: &'a mut [u8], address: RemoteAddr, kind: SectionKind, holder: Holder) -> Self {
        let is_code = kind == SectionKind::Code;
        Self {
            bytes,
            address,
            holder,
            is_code,
            calls_follow: true,
            own_code: None,
            local_block: None,
            removed_call: None,
        }
    }
}

/// Why a relocation cannot be applied.
pub(super) enum Problem {
    Malformed(&'static str),
    Unreachable(&'static str),
    Other(Box<Error>),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::Other(Box::new(error))
    }
}

impl Problem {
    #[cold]
    pub fn describe(self, file: &str, symbol: &[u8], user: &[u8]) -> Error {
        let (symbol, user) = (shown(symbol), shown(user));
        match self {
            Self::Malformed(what) => {
                Error::malformed(file, format_args!("the reference from `{user}` to `{symbol}` {what}"))
            }
            Self::Unreachable(why) => Error::Unreachable { file: file.into(), symbol, user, why },
            Self::Other(error) => *error,
        }
    }
}

/// What one holder's code shares in order to reach things indirectly, each by what it holds or leads to.
#[derive(Default)]
pub(super) struct Indirections {
    slots: FxHashMap<u64, RemoteAddr>,
    veneers: FxHashMap<RemoteAddr, RemoteAddr>,
    tls: tls::Tables,
}

impl Linker {
    #[inline]
    pub(super) fn relocate(
        &mut self,
        contents: &mut Contents<'_>,
        offset: usize,
        Formula { term, origin, field }: Formula,
        target: Value,
        addend: i64,
    ) -> Result<(), Problem> {
        if term == Term::Nothing || contents.removed_call == Some(offset) {
            return Ok(());
        }
        if offset.saturating_add(field.size()) > contents.bytes.len() {
            return Err(Problem::Malformed("lies outside its section"));
        }
        let site = contents.address.offset(offset as u64);
        let reaches = |to: RemoteAddr| Field::Signed(4).holds(to.0.wrapping_add_signed(addend).wrapping_sub(site.0));
        let value = match (term, target) {
            (Term::ThreadLocal(access), _) => match self.thread_local(contents, offset, access, target)? {
                Some(value) => RemoteAddr(value),
                None => return Ok(()),
            },
            (Term::GlobalOffsetTable, _) => self.global_offset_table(),
            (Term::Callee, _) => self.callee(contents, site, target, addend, reaches)?,
            (Term::Slot | Term::RelaxableSlot, _) => {
                let address = self.plain_address(target)?;
                let may_relax = term == Term::RelaxableSlot && addend == ENDS_INSTRUCTION && reaches(address);
                match instruction_through_slot(contents, offset).filter(|_| may_relax) {
                    Some(LEA) => {
                        contents.bytes[offset - 2] = LEA;
                        address
                    }
                    Some(opcode) => {
                        let padding = if opcode == CALL { ADDRESS_SIZE_PREFIX } else { NOP };
                        contents.bytes[offset - 2..offset].copy_from_slice(&[padding, opcode]);
                        self.callee(contents, site, target, addend, reaches)?
                    }
                    None => self.slot(contents.holder, address.0)?,
                }
            }
            _ => self.plain_address(target)?,
        };
        let origin = match origin {
            Origin::Zero => RemoteAddr(0),
            Origin::Site => site,
            Origin::GlobalOffsetTable => self.global_offset_table(),
        };
        let value = value.0.wrapping_add_signed(addend).wrapping_sub(origin.0);
        if !field.holds(value) {
            return Err(Problem::Unreachable("its address does not fit in the field that refers to it"));
        }
        match field.size() {
            4 => contents.bytes[offset..offset + 4].copy_from_slice(&(value as u32).to_le_bytes()),
            size => contents.bytes[offset..offset + size].copy_from_slice(&value.to_le_bytes()[..size]),
        }
        Ok(())
    }

    /// Slots lie among read-only data, so the table is only a base to count from.
    pub(super) fn global_offset_table(&self) -> RemoteAddr {
        self.memory.arena(Space::ReadOnly).region.start
    }

    fn plain_address(&self, target: Value) -> Result<RemoteAddr, Problem> {
        match target {
            Value::Address(address) => Ok(address),
            Value::Function(id) => Ok(self.functions.address(id)),
            _ => Err(Problem::Malformed("overlooks that it is thread-local")),
        }
    }

    fn callee(
        &mut self,
        contents: &Contents<'_>,
        site: RemoteAddr,
        target: Value,
        addend: i64,
        reaches: impl Fn(RemoteAddr) -> bool,
    ) -> Result<RemoteAddr, Problem> {
        if let Value::Function(id) = target
            && contents.is_code
            && contents.calls_follow
            && addend == ENDS_INSTRUCTION
        {
            return Ok(match contents.own_code {
                Some((own, code)) if own == id => code,
                _ => self.functions.call(id, site, contents.holder, &mut self.memory),
            });
        }
        let address = self.plain_address(target)?;
        Ok(if reaches(address) { address } else { self.veneer(contents.holder, address)? })
    }

    /// A jump to `target`, within reach of a holder's code.
    pub(super) fn veneer(&mut self, holder: Holder, target: RemoteAddr) -> Result<RemoteAddr> {
        if let Some(&veneer) = self.memory[holder].indirections.veneers.get(&target) {
            return Ok(veneer);
        }
        let slot = self.slot(holder, target.0)?;
        let veneer = self.jump_through(holder, slot)?;
        self.memory[holder].indirections.veneers.insert(target, veneer);
        Ok(veneer)
    }

    /// The address of a read-only word that holds `value`.
    fn slot(&mut self, holder: Holder, value: u64) -> Result<RemoteAddr> {
        if let Some(&slot) = self.memory[holder].indirections.slots.get(&value) {
            return Ok(slot);
        }
        let slot = self.words(holder, &[value])?;
        self.memory[holder].indirections.slots.insert(value, slot);
        Ok(slot)
    }

    fn words(&mut self, holder: Holder, words: &[u64]) -> Result<RemoteAddr> {
        let start = self.memory.take(holder, Space::ReadOnly, 8 * words.len() as u64, 8)?;
        for (offset, word) in (0..).step_by(8).zip(words) {
            self.aside.put(start.offset(offset), &word.to_le_bytes());
        }
        Ok(start)
    }

    /// The address of a new `jmp *slot(%rip)`.
    pub(super) fn jump_through(&mut self, holder: Holder, slot: RemoteAddr) -> Result<RemoteAddr> {
        let address = self.memory.take(holder, Space::Code, 8, 8)?;
        let [a, b, c, d] = call_field(address.offset(2), slot).to_le_bytes();
        self.aside.put(address, &[0xff, 0x25, a, b, c, d, INT3, INT3]);
        Ok(address)
    }
}

/// The direct form of the instruction that reads a slot through the field at `offset`, if it has one.
fn instruction_through_slot(contents: &Contents<'_>, offset: usize) -> Option<u8> {
    match *contents.bytes.get(..offset).filter(|_| contents.is_code)? {
        [.., 0x8b, operands] if operands & 0xc7 == 0x05 => Some(LEA),
        // A padded call to `__tls_get_addr`. With another prefix after its REX byte, it would be a 16-bit call.
        [.., 0x66, 0x48, 0xff, 0x15] => None,
        [.., 0xff, 0x15] => Some(CALL),
        [.., 0xff, 0x25] => Some(JMP),
        _ => None,
    }
}

/// Whether a running thread is sure to see a store to this 32-bit field whole.
pub(super) fn is_patchable(field: RemoteAddr) -> bool {
    field.0 % 8 <= 4
}

/// What leads to `target`, which is in the arenas, from a field that ends its instruction.
pub(super) fn call_field(field: RemoteAddr, target: RemoteAddr) -> u32 {
    target.0.wrapping_sub(field.0).wrapping_add_signed(ENDS_INSTRUCTION) as u32
}

/// Makes a function slide into a jump, since its cold parts may be entered in the middle.
pub(super) fn replace_with_jump(contents: &mut Contents<'_>, function: Range<usize>, target: RemoteAddr) -> Option<()> {
    let field = contents.address.offset(function.end.checked_sub(4)? as u64);
    i32::try_from(target.0.wrapping_sub(field.0 + 4) as i64).ok()?;
    let (slide, jump) = contents.bytes.get_mut(function)?.split_last_chunk_mut()?;
    let [a, b, c, d] = call_field(field, target).to_le_bytes();
    slide.fill(NOP);
    *jump = [JMP, a, b, c, d];
    Some(())
}
