//! Trampolines: addresses that ask the controller where to go.
//!
//! Each pushes its id and jumps to the resolver, which goes on to the address in the id's answer word.
//! While that word is zero the thread posts a demand and waits, so one answer serves all who race to it.

use super::{BlockSource, INT3, JMP_REL32, JMP_RIP_INDIRECT};
use crate::{LazyCalls, RemoteAddr, Store, TrampolineId, Writes};

const PER_BLOCK: u32 = 100;
/// A block opens with a jump to the resolver, which may be any distance away.
const HEADER_SIZE: u32 = 16;
const TRAMPOLINE_SIZE: u32 = 10;
const BLOCK_SIZE: usize = (HEADER_SIZE + PER_BLOCK * TRAMPOLINE_SIZE) as usize;
pub(super) const HEADER_JUMP: [u8; 8] = [JMP_RIP_INDIRECT[0], JMP_RIP_INDIRECT[1], 2, 0, 0, 0, INT3, INT3];
pub(super) const PUSH_IMM32: u8 = 0x68;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trampoline {
    pub id: TrampolineId,
    pub address: RemoteAddr,
}

impl LazyCalls {
    /// Says where a trampoline leads, and lets the threads that wait at it go on. If none has come
    /// yet, the first to come reports [`crate::Event::Entered`].
    pub fn answer(&self, id: TrampolineId, target: RemoteAddr, writes: &mut Writes) {
        writes.store_u64(self.answer_word(id), target.0);
        writes.note_answer(id);
    }

    /// Sends whoever calls this trampoline to the error handler.
    pub fn fail(&self, id: TrampolineId, writes: &mut Writes) {
        self.answer(id, self.error_handler, writes);
    }

    /// Leaves a trampoline as if it had never been answered or called. No thread may be on its way through.
    pub fn forget(&self, id: TrampolineId, writes: &mut Writes) {
        writes.put(self.answer_word(id), &[0; 8]);
        writes.put(self.entered.start.offset(id.0.into()), &[0]);
    }

    /// Whether `writes` answers this trampoline.
    pub fn is_answered(&self, id: TrampolineId, writes: &Writes) -> bool {
        writes.answered_groups() & 1 << id.group() != 0
            && writes.stores().iter().any(|store| matches!(*store, Store::U64(at, _) if at == self.answer_word(id)))
    }

    fn answer_word(&self, id: TrampolineId) -> RemoteAddr {
        self.answers.start.offset(u64::from(id.0) * 8)
    }
}

/// The pool that trampolines come from.
#[derive(Debug)]
pub struct Trampolines {
    calls: LazyCalls,
    created: u32,
    /// The next to hand out is last.
    free: Vec<Trampoline>,
}

impl Trampolines {
    pub fn new(calls: &LazyCalls) -> Self {
        Self { calls: *calls, created: 0, free: Vec::new() }
    }

    /// Takes an unanswered trampoline. `None` means that the code arena or the answer table is full.
    pub fn reserve(&mut self, blocks: &mut impl BlockSource, writes: &mut Writes) -> Option<Trampoline> {
        if self.free.is_empty() {
            self.grow(blocks, writes)?;
        }
        self.free.pop()
    }

    /// Takes back a trampoline. Call it only when nothing leads there, and every thread that was running when
    /// something last did has left the program's code.
    pub fn release(&mut self, trampoline: Trampoline, writes: &mut Writes) {
        self.calls.forget(trampoline.id, writes);
        self.free.push(trampoline);
    }

    fn grow(&mut self, blocks: &mut impl BlockSource, writes: &mut Writes) -> Option<()> {
        let first = self.created;
        let created = first.checked_add(PER_BLOCK).filter(|&count| u64::from(count) <= self.calls.answers.size / 8)?;
        let block = blocks.code(BLOCK_SIZE as u64, 16)?;
        let code = writes.put(block, &[INT3; BLOCK_SIZE]);
        code[..8].copy_from_slice(&HEADER_JUMP);
        code[8..16].copy_from_slice(&self.calls.resolver.0.to_le_bytes());
        for index in (0..PER_BLOCK).rev() {
            let (id, offset) = (first + index, HEADER_SIZE + index * TRAMPOLINE_SIZE);
            let code = &mut code[offset as usize..];
            code[0] = PUSH_IMM32;
            code[1..5].copy_from_slice(&id.to_le_bytes());
            code[5] = JMP_REL32;
            code[6..10].copy_from_slice(&(offset + TRAMPOLINE_SIZE).wrapping_neg().to_le_bytes());
            self.free.push(Trampoline { id: TrampolineId(id), address: block.offset(offset.into()) });
        }
        self.created = created;
        Some(())
    }
}
