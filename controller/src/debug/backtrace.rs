//! Turns the addresses that an executor noted as it crashed into frames with names and lines.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use farjit_link::{SectionKind, SymbolRef};
use farjit_protocol::{CrashRecord, ExitStatus, RemoteAddr, StackFrame};

use super::compiled::{Recompiler, Retraced};
use super::native::{self, Image, LoadedObject, Placement};
use super::{Crash, Frame, lock};
use crate::Error;
use crate::compile::Decoded;
use crate::engine::Engine;

type Found = BTreeMap<RemoteAddr, Vec<Frame>>;

impl Engine {
    /// Explains the executor's death by `signal`. The state must not be locked.
    pub fn crash(&self, signal: i32) -> Crash {
        self.explain_crash(signal, self.executor.crash(signal))
    }

    /// Adds the backtrace to a call's error, if there is one. It is worked out once for each executor, by `generation`.
    pub fn with_backtrace(&self, error: Error, generation: u64) -> Error {
        let Error::Executor(farjit_protocol::Error::Ended(ExitStatus::Signalled(signal))) = error else { return error };
        let mut last = lock(&self.notes.crash);
        let known = last.take().filter(|(of, _)| *of == generation).map(|(_, crash)| crash);
        let crash = known.or_else(|| Some(self.explain_crash(signal, Some(self.executor.crash(signal)?)).into()));
        *last = crash.clone().map(|crash| (generation, crash));
        crash.map_or(error, Error::Crashed)
    }

    /// For any process that ran this engine's code. The state must not be locked.
    pub fn explain_crash(&self, signal: i32, record: Option<CrashRecord>) -> Crash {
        let mut record = record.unwrap_or_default();
        let is_full = record.frames.len() >= CrashRecord::MOST_FRAMES;
        record.frames.truncate(CrashRecord::MOST_FRAMES);
        let mut found = self.program_frames(&record.frames);
        // Below the program's first frame there is only the C library, starting it.
        let outermost = record.frames.iter().rposition(|frame| found.contains_key(&frame.address));
        record.frames.truncate(outermost.filter(|_| !is_full).map_or(usize::MAX, |index| index + 1));
        if record.has_local_paths {
            found.append(&mut library_frames(&record.frames));
        }
        let frames = record.frames.iter().flat_map(|noted| {
            let mut frames = found.get(&noted.address).cloned().unwrap_or_else(|| vec![as_noted(noted)]);
            frames.iter_mut().rev().skip(1).for_each(|frame| frame.is_inlined = true);
            frames
        });
        let is_fault = (1..libc::SI_KERNEL).contains(&record.code);
        Crash {
            signal,
            address: is_fault.then_some(record.address),
            is_stack_overflow: record.is_stack_overflow,
            frames: frames.collect(),
            is_cut_short: is_full,
        }
    }

    fn program_frames(&self, noted: &[StackFrame]) -> Found {
        let mut found = Found::new();
        let addresses = || noted.iter().map(|frame| frame.address);
        let retrace = |symbol| self.retrace(symbol);
        let mut recompiler = Recompiler::new(&retrace, self.features);
        for (depth, address) in addresses().enumerate() {
            let piece = lock(&self.notes.code).find(address).cloned();
            found.extend(piece.and_then(|piece| Some((address, recompiler.frames(&piece, address, depth == 0)?))));
        }
        // An object may lie where a function was before it was removed.
        self.for_each_object(|object| {
            let holds = |&address: &RemoteAddr| object.code.iter().any(|code| code.offset_of(address, 1).is_some());
            let within: Vec<_> = addresses().filter(holds).collect();
            if let Some(image) = within.first().and_then(|_| object.image()) {
                found.extend(image.frames(&within));
            }
        });
        found
    }

    /// Lowers again what a call of `symbol` runs.
    pub(super) fn retrace(&self, symbol: SymbolRef) -> Option<Retraced> {
        let state = self.state();
        let own = state.modules.function(symbol);
        let function = own.or_else(|| state.modules.function(state.linker.program().definition(symbol)?))?;
        let module = state.linker.program().file(function.symbol.unit).to_owned();
        drop(state);
        let read = self.pipeline().guarded(&function, |pipeline| {
            Ok(match pipeline.decode(&function)? {
                Decoded::Ir(unit, body, cfg) => {
                    (unit.traced_function(body, cfg, self)?, unit.module().locations(function.id()))
                }
                decoded => ((pipeline.lower(&function, decoded, self)?, Default::default()), Default::default()),
            })
        });
        let (lowered, locations) = read.ok().unzip();
        Some(Retraced { symbol: function.name().into(), module, lowered, locations: locations.unwrap_or_default() })
    }

    /// Visits each object that is loaded, with the state locked.
    pub(super) fn for_each_object(&self, mut visit: impl FnMut(&LoadedObject<'_>)) {
        let state = self.state();
        let program = state.linker.program();
        for unit in program.loaded_objects() {
            let (mut sections, mut code) = (Vec::new(), Vec::new());
            for section in state.linker.sections(unit) {
                sections.resize(section.index as usize, None);
                sections.push(Some(section.region.start));
                code.extend((section.kind == SectionKind::Code).then_some(section.region));
            }
            let bytes = program.object_bytes(unit).unwrap_or_default();
            visit(&LoadedObject { unit, name: program.file(unit), bytes, sections, code });
        }
    }
}

/// Reads the libraries' files, which know more than their exported names.
fn library_frames(noted: &[StackFrame]) -> Found {
    let mut libraries = BTreeMap::<_, Vec<_>>::new();
    for (address, library) in noted.iter().filter_map(|frame| Some((frame.address, frame.library.as_ref()?))) {
        libraries.entry((Path::new(OsStr::from_bytes(&library.path)), library.base)).or_default().push(address);
    }
    let mut found = Found::new();
    for ((path, base), addresses) in libraries {
        let (name, bytes) = (file_name(path), native::read_library(path).unwrap_or_default());
        if let Some(image) = Image::new(&name, &bytes, Placement::Base(base)) {
            found.extend(image.frames(&addresses));
        }
    }
    found
}

fn as_noted(StackFrame { address, library }: &StackFrame) -> Frame {
    let symbol = library.as_ref().map(|library| String::from_utf8_lossy(&library.symbol));
    let name = library.as_ref().map(|library| file_name(Path::new(OsStr::from_bytes(&library.path))));
    Frame::new(*address, symbol.as_deref(), name.as_deref())
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
