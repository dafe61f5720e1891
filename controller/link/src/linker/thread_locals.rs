//! Places the program's thread-locals: in the executor's static reserve while they fit, and after that in a generated
//! shared library, for which libc makes each thread a copy.

use farjit_protocol::{Region, RemoteAddr, Reply, Request, ThreadLocal, TlsReserve};
use object::elf::STT_TLS;

use super::memory::Arena;
use super::values::Value;
use super::{Host, Linker};
use crate::program::unit::{Body, Variable};
use crate::{Error, Program, Result, SectionKind, SymbolRef, UnitId, elf};

/// A bound on one load's thread-locals, whose first values are built in memory.
const LIBRARY_BYTES: u64 = 1 << 30;
const LIBRARY_ALIGN: u64 = 1 << 21;

pub(super) struct ThreadLocalSpace {
    /// Its addresses are offsets from the start of the reserve.
    reserve: Arena,
    reserve_align: u64,
    reserve_block: u32,
    /// The first values of the part of the reserve that is being loaded, and where that starts.
    image: (u64, Vec<u8>),
    /// The library for the load under way, and its block.
    library: Option<(u32, elf::ThreadLocals)>,
}

impl ThreadLocalSpace {
    pub fn new(reserve: &TlsReserve, program: &mut Program) -> Self {
        let &TlsReserve { thread_pointer_offset, size, align, module, module_offset } = reserve;
        let block = ThreadLocal { module, module_offset, thread_pointer_offset: Some(thread_pointer_offset) };
        Self {
            reserve: Arena::new(Region { start: RemoteAddr(0), size: size.min(LIBRARY_BYTES) }, "thread-locals"),
            reserve_align: align,
            reserve_block: add_block(program, block),
            image: (0, Vec::new()),
            library: None,
        }
    }

    pub fn reserve_block(&self) -> u32 {
        self.reserve_block
    }

    fn take(&mut self, size: u64, align: u64, program: &mut Program) -> Result<(u32, u64)> {
        if align <= self.reserve_align
            && let Ok(offset) = self.reserve.take(size, align)
        {
            return Ok((self.reserve_block, offset.0));
        }
        let unknown = ThreadLocal { module: 0, module_offset: 0, thread_pointer_offset: None };
        let (block, library) = self.library.get_or_insert_with(|| (add_block(program, unknown), Default::default()));
        let offset = library.size.next_multiple_of(align);
        let end = offset.checked_add(size).filter(|&end| end <= LIBRARY_BYTES && align <= LIBRARY_ALIGN);
        library.size = end.ok_or(Error::Full("thread-locals"))?;
        library.align = library.align.max(align);
        Ok((*block, offset))
    }

    pub fn initialize(&mut self, block: u32, offset: u64, bytes: &[u8]) {
        let (start, image) = match &mut self.library {
            Some((library_block, library)) if *library_block == block => (offset as usize, &mut library.image),
            _ => ((offset - self.image.0) as usize, &mut self.image.1),
        };
        image.resize(image.len().max(start + bytes.len()), 0);
        image[start..][..bytes.len()].copy_from_slice(bytes);
    }
}

fn add_block(program: &mut Program, block: ThreadLocal) -> u32 {
    program.thread_local_blocks.push(block);
    program.thread_local_blocks.len() as u32 - 1
}

impl Linker {
    /// Objects come first, since their code may have been compiled for static thread-locals alone.
    pub(super) fn place_thread_locals(&mut self, units: &[UnitId]) -> Result<()> {
        self.thread_locals.image = (self.thread_locals.reserve.top().0, Vec::new());
        for &unit in units {
            self.place_thread_local_sections(unit)?;
        }
        for &unit in units {
            for index in 0..self.program.unit(unit).symbols.len() as u32 {
                let symbol = SymbolRef { unit, index };
                if let Body::Variable(variable @ Variable { thread_local: true, .. }) = self.program.symbol(symbol).body
                {
                    let (block, offset) =
                        self.thread_locals.take(variable.size.max(1), variable.align, &mut self.program)?;
                    self.set_variable(symbol, variable, Value::ThreadLocal { block, offset });
                }
            }
        }
        Ok(())
    }

    /// An object's thread-locals stay in one block, since its code may find them all from one base.
    fn place_thread_local_sections(&mut self, unit: UnitId) -> Result<()> {
        if !self.program.unit(unit).object.as_ref().is_some_and(|object| object.uses_thread_locals) {
            return Ok(());
        }
        let mut space = Arena::new(Region { start: RemoteAddr(0), size: LIBRARY_BYTES }, "thread-locals");
        let (mut offsets, mut align) = (Vec::new(), 1);
        for (index, section) in self.program.unit(unit).kept_sections() {
            if section.kind == SectionKind::ThreadLocal {
                offsets.push((index, space.take(section.size, section.align)?.0));
                align = align.max(section.align);
            }
        }
        let (block, start) = self.thread_locals.take(space.top().0, align, &mut self.program)?;
        let base = self.block_base(block);
        let placements = &mut self.placements[unit.0 as usize];
        for (index, offset) in offsets {
            placements.sections[index as usize] = Some(Value::ThreadLocal { block, offset: start + offset });
        }
        for (symbol, place) in self.program.unit(unit).symbols.iter().zip(&mut placements.symbols) {
            if matches!(symbol.body, Body::ThreadLocalBase) {
                *place = Some(Value::ThreadLocal { block, offset: base });
            }
        }
        Ok(())
    }

    /// The offset in a block from which the local-dynamic model counts: the thread pointer, if that is fixed.
    pub(super) fn block_base(&self, block: u32) -> u64 {
        self.program.thread_local_blocks[block as usize].thread_pointer_offset.unwrap_or(0).wrapping_neg() as u64
    }

    /// Hands the executor the first values, and learns which module the library became.
    pub(super) fn install_thread_locals(&mut self, host: &mut dyn Host) -> Result<()> {
        let (offset, bytes) = std::mem::take(&mut self.thread_locals.image);
        if bytes.iter().any(|&byte| byte != 0) {
            host.ask(vec![Request::InitThreadLocals { offset, bytes }])?;
        }
        let Some((block, mut library)) = self.thread_locals.library.take() else { return Ok(()) };
        library.size = library.size.max(1);
        let name = format!("farjit.thread_locals.{block}");
        let start = elf::Export { name: name.as_bytes(), kind: STT_TLS, value: 0, size: library.size };
        let image = elf::library(&[start], Some(&library));
        let replies =
            host.ask(vec![Request::LoadImage(image), Request::LookUpThreadLocals([name].into_iter().collect())])?;
        let Some(Reply::ThreadLocals(found)) = replies.last() else { return Err(Error::BadReply) };
        let found = found.first().copied().flatten().ok_or(Error::BadReply)?;
        // Offsets from the block's base have been handed out on the footing that it moves.
        self.program.thread_local_blocks[block as usize] = ThreadLocal { thread_pointer_offset: None, ..found };
        Ok(())
    }
}
