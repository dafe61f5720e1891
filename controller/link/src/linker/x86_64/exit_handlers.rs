//! Gives each unit what a shared library has of its own, so that the handlers it registers can go when it does.

use farjit_protocol::RemoteAddr;

use crate::linker::Linker;
use crate::linker::memory::Space;
use crate::{Result, SymbolRef, UnitId};

/// Each function that registers a handler, the C library's form that also takes a handle, and the code that moves an
/// immediate handle into place.
const REGISTRARS: [(&[u8], &[u8], &[u8]); 3] = [
    (b"atexit", b"__cxa_atexit", &[0x31, 0xf6, 0x48, 0xba]), // xor %esi, %esi; movabs %rdx
    (b"at_quick_exit", b"__cxa_at_quick_exit", &[0x48, 0xbe]), // movabs %rsi
    (b"pthread_atfork", b"__register_atfork", &[0x48, 0xb9]), // movabs %rcx
];
/// `jmp *0(%rip)`
const JUMP_TO_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];

impl Linker {
    /// Gives each unit that is loaded from now on its own `__dso_handle`. Look up imports before the next load.
    pub fn separate_exit_handlers(&mut self) -> Result<()> {
        self.separates_exit_handlers = true;
        REGISTRARS.iter().try_for_each(|(_, with_handle, _)| self.program.require(with_handle))
    }

    /// What to pass to `__cxa_finalize` before a unit is retired, if it can have registered any handlers.
    pub fn exit_handle(&self, unit: UnitId) -> Option<RemoteAddr> {
        self.program.is_loaded(unit).then(|| self.placed(unit).exit_handle)?
    }

    /// The unit's own version of a symbol that would otherwise come from the executor, if it needs one.
    pub(in crate::linker) fn own_exit_symbol(&mut self, symbol: SymbolRef) -> Result<Option<RemoteAddr>> {
        let (name, unit) = (self.program.name(symbol), self.program.head(symbol.unit));
        if name == b"__dso_handle" {
            return self.place_exit_handle(unit).map(Some);
        }
        if name.starts_with(b"__cxa_thread_atexit") {
            // A thread may run the handler at any time, and nothing takes it back.
            self.program.depend(UnitId::RUNTIME, unit, false);
        }
        let name = self.program.name(symbol);
        let Some(&(_, with_handle, opening)) = REGISTRARS.iter().find(|&&(plain, ..)| plain == name) else {
            return Ok(None);
        };
        let Some(target) = self.program.imported_address(with_handle) else { return Ok(None) };
        let handle = self.place_exit_handle(unit)?;
        let code = [opening, &handle.0.to_le_bytes(), &JUMP_TO_NEXT_WORD, &target.0.to_le_bytes()].concat();
        self.routine(self.placed(symbol.unit).holder, None, &[&code]).map(Some)
    }

    fn place_exit_handle(&mut self, unit: UnitId) -> Result<RemoteAddr> {
        let handle = self.placed(unit).exit_handle.map_or_else(|| self.take(unit, Space::ReadOnly, 8, 8), Ok)?;
        self.aside.put(handle, &handle.0.to_le_bytes());
        Ok(*self.placed_mut(unit).exit_handle.insert(handle))
    }
}
