//! Gives a program addresses in the executor, and turns its contents into writes.
//!
//! Every call that takes a batch may add stubs and slots to it before it fails, and later calls rely on them.
//! So apply every batch, in the order in which they were filled.

mod artifacts;
mod functions;
mod load;
mod memory;
mod objects;
mod structors;
mod thread_locals;
mod unwind;
mod values;
mod x86_64;

use farjit_protocol::unwind::UnwindTable;
use farjit_protocol::{Handshake, Ifunc, Region, RemoteAddr, Reply, Request, TrampolineId, Writes};
use object::elf::{STT_FUNC, STT_OBJECT};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::functions::Functions;
use self::memory::Memory;
use self::thread_locals::ThreadLocalSpace;
use self::values::{Placements, Value};
use self::x86_64::Indirections;
use crate::program::unit::{Body, Role};
use crate::{Artifact, Error, HostError, Program, Result, SymbolRef, elf};

/// What the linker cannot do for itself.
pub trait Host {
    /// The contents of a module's variable. The declaration, not the artifact, says where it goes.
    fn variable(&mut self, symbol: SymbolRef) -> Result<Artifact, HostError>;

    /// Has the executor carry out set-up requests. Only [`Linker::load`] asks, for thread-locals and huge data.
    fn ask(&mut self, requests: Vec<Request>) -> Result<Vec<Reply>, HostError>;
}

/// What must run for the units that were just loaded, each list first to last.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Loaded {
    pub ifuncs: Vec<Ifunc>,
    pub constructors: Vec<RemoteAddr>,
    pub destructors: Vec<RemoteAddr>,
}

/// How some code for a function is to take over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Calls reach it through the trampoline, which reports the first, until [`Linker::activate`].
    Speculative,
    /// Calls go straight to it, and will follow to its replacement.
    Provisional,
    /// Calls go straight to it, and stay there.
    Final,
}

/// Where an artifact went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Linked {
    /// The address of each section. There is at least one.
    pub sections: SmallVec<[RemoteAddr; 4]>,
}

impl Linked {
    pub fn entry(&self) -> RemoteAddr {
        self.sections[0]
    }
}

/// What a call to a trampoline asks for.
#[derive(Clone, Debug)]
pub enum Callback {
    Compile(SymbolRef),
    /// The program has reached something that could not be linked.
    Fail(Error),
}

pub struct Linker {
    program: Program,
    memory: Memory,
    /// By unit, for those that are loaded.
    placements: Vec<Placements>,
    functions: Functions,
    indirections: Indirections,
    thread_locals: ThreadLocalSpace,
    unwind_table: UnwindTable,
    /// The sections that `__start_` and `__stop_` symbols can name.
    named_sections: FxHashMap<Vec<u8>, Region>,
    /// Variables that have an address but no contents yet.
    unwritten: Vec<(SymbolRef, Value)>,
    /// Why each [`Value::Broken`] is.
    faults: Vec<Error>,
    dangling: Vec<Error>,
    /// Stubs and slots wait here while a section is being relocated in the caller's batch.
    aside: Writes,
}

impl Linker {
    pub fn new(mut program: Program, executor: &Handshake) -> Self {
        Self {
            thread_locals: ThreadLocalSpace::new(&executor.tls, &mut program),
            program,
            memory: Memory::new(executor),
            placements: vec![Placements::default()],
            functions: Functions::new(&executor.lazy_calls),
            indirections: Indirections::default(),
            unwind_table: UnwindTable::new(&executor.arenas),
            named_sections: FxHashMap::default(),
            unwritten: Vec::new(),
            faults: Vec::new(),
            dangling: Vec::new(),
            aside: Writes::default(),
        }
    }

    pub fn program(&self) -> &Program {
        &self.program
    }

    /// Units may be added at any time, and can be used after the next [`Self::load`].
    pub fn program_mut(&mut self) -> &mut Program {
        &mut self.program
    }

    /// Lays out the units added since the last call, and writes what cannot wait: objects, and writable variables.
    /// Their imports must have been bound.
    pub fn load(&mut self, host: &mut dyn Host, writes: &mut Writes) -> Result<Loaded> {
        self.memory.begin_load();
        let loaded = self.load_new_units(host, writes);
        self.memory.end_load();
        self.flush(loaded, writes)
    }

    /// A symbol's one address, with all that it refers to in place. That of a module's function is its stub.
    pub fn address(&mut self, symbol: SymbolRef, host: &mut dyn Host, writes: &mut Writes) -> Result<RemoteAddr> {
        let address = self.ready_value(symbol, host, writes).and_then(|value| self.address_of(value, symbol, None));
        self.flush(address, writes)
    }

    /// Whether code may reach a thread-local by its distance from the thread pointer.
    pub fn has_fixed_thread_offset(&self, symbol: SymbolRef) -> bool {
        let Ok(Value::ThreadLocal { block, .. }) = self.known_value(symbol) else { return false };
        self.program.thread_local_blocks[block as usize].thread_pointer_offset.is_some()
    }

    /// Installs code for a module's function, in place of any that it had. `function` is a definition.
    pub fn link_function(
        &mut self,
        function: SymbolRef,
        artifact: &Artifact,
        version: Version,
        host: &mut dyn Host,
        writes: &mut Writes,
    ) -> Result<Linked> {
        let linked = self.own_function(function).and_then(|id| {
            let linked = self.link_code(function, artifact, Some((id, version)), host, writes)?;
            self.functions.install(id, linked.entry(), version, writes);
            Ok(linked)
        });
        self.flush(linked, writes)
    }

    /// Links code that defines no symbol, such as an entry into a loop of `owner`.
    pub fn link_extra(
        &mut self,
        owner: SymbolRef,
        artifact: &Artifact,
        host: &mut dyn Host,
        writes: &mut Writes,
    ) -> Result<Linked> {
        let linked = self.link_code(owner, artifact, None, host, writes);
        self.flush(linked, writes)
    }

    /// Makes a function's speculative code provisional. It does nothing to any other.
    pub fn activate(&mut self, function: SymbolRef, writes: &mut Writes) {
        if let Some(id) = self.known_function(function) {
            self.functions.activate(id, writes);
        }
    }

    /// The latest code linked for a module's function.
    pub fn code(&self, function: SymbolRef) -> Option<RemoteAddr> {
        self.functions.code(self.known_function(function)?)
    }

    /// The trampoline of a module's function, once something has referred to it.
    pub fn trampoline(&self, function: SymbolRef) -> Option<TrampolineId> {
        Some(self.functions.trampoline(self.known_function(function)?))
    }

    /// `None` if there is no such trampoline, or it only forwards to a library.
    pub fn callback(&self, trampoline: TrampolineId) -> Option<Callback> {
        self.functions.callback(trampoline)
    }

    /// Sends whoever calls a trampoline to the executor's error handler.
    pub fn fail(&self, trampoline: TrampolineId, writes: &mut Writes) {
        self.functions.fail(trampoline, writes);
    }

    /// Does the same for every trampoline that has no code, for when nobody will be left to answer.
    pub fn fail_unanswered(&self, writes: &mut Writes) {
        for (trampoline, function) in self.functions.trampolines() {
            if function.and_then(|function| self.code(function)).is_none() {
                self.fail(trampoline, writes);
            }
        }
    }

    /// The pointers in objects' data that lead to missing symbols, and that fault when they are followed.
    pub fn dangling(&self) -> &[Error] {
        &self.dangling
    }

    /// The program's exports, with their addresses.
    pub fn exports(&mut self, host: &mut dyn Host, writes: &mut Writes) -> Result<Vec<(SymbolRef, RemoteAddr)>> {
        let symbols: Vec<_> = self.program.exports().collect();
        let mut found = Vec::with_capacity(symbols.len());
        for symbol in symbols {
            match self.address(symbol, host, writes) {
                Ok(address) => found.push((symbol, address)),
                Err(error @ Error::Full(_)) => return Err(error),
                // Thread-locals have no one address, and what is broken stops only those who need it.
                Err(_) => {}
            }
        }
        Ok(found)
    }

    /// A shared library that holds only the addresses of [`Self::exports`], for `dlsym` and other libraries.
    pub fn export_library(&self, exports: &[(SymbolRef, RemoteAddr)]) -> Vec<u8> {
        let export = |&(symbol, address): &(SymbolRef, RemoteAddr)| {
            let body = self.program.symbol(self.program.definition(symbol).unwrap_or(symbol)).body;
            let kind = match body {
                Body::Variable(_) | Body::InSection { role: Role::Other, .. } => STT_OBJECT,
                _ => STT_FUNC,
            };
            elf::Export { name: self.program.name(symbol), kind, value: address.0, size: body.size().unwrap_or(0) }
        };
        elf::library(&exports.iter().map(export).collect::<Vec<_>>(), None)
    }

    fn flush<T>(&mut self, result: T, writes: &mut Writes) -> T {
        for (at, bytes) in self.aside.spans() {
            writes.put(at, bytes);
        }
        self.aside.clear();
        result
    }
}
