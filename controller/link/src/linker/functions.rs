//! Modules' functions: their stubs, their trampolines, and the calls that follow them from version to version.

use farjit_protocol::x86_64::{Stub, Stubs, Trampoline, Trampolines};
use farjit_protocol::{LazyCalls, RemoteAddr, TrampolineId, Writes};

use super::memory::Memory;
use super::x86_64::{call_field, is_patchable};
use super::{Callback, Version};
use crate::program::names::NameId;
use crate::{Error, Result, SymbolRef};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FunctionId(u32);

struct Function {
    stub: Stub,
    trampoline: TrampolineId,
    code: Option<(RemoteAddr, Version)>,
    last_call: Option<u32>,
}

/// The field of a call that is to follow its callee.
struct Call {
    field: RemoteAddr,
    earlier: Option<u32>,
}

enum Purpose {
    Compile(SymbolRef),
    /// With the name of the missing function that it stands in for, if it does.
    Fail(Box<Error>, Option<NameId>),
}

pub(super) struct Functions {
    lazy_calls: LazyCalls,
    stubs: Stubs,
    trampolines: Trampolines,
    functions: Vec<Function>,
    calls: Vec<Call>,
    /// By trampoline.
    purposes: Vec<Option<Purpose>>,
}

impl Functions {
    pub fn new(lazy_calls: &LazyCalls) -> Self {
        Self {
            lazy_calls: *lazy_calls,
            stubs: Stubs::default(),
            trampolines: Trampolines::new(lazy_calls),
            functions: Vec::new(),
            calls: Vec::new(),
            purposes: Vec::new(),
        }
    }

    pub fn add(
        &mut self,
        symbol: SymbolRef,
        align: u64,
        memory: &mut Memory,
        writes: &mut Writes,
    ) -> Result<FunctionId> {
        let trampoline = self.reserve(Purpose::Compile(symbol), memory, writes)?;
        let stub = self.stubs.create(trampoline.address, align, memory, writes).ok_or(Error::Full("stubs"))?;
        self.functions.push(Function { stub, trampoline: trampoline.id, code: None, last_call: None });
        Ok(FunctionId(self.functions.len() as u32 - 1))
    }

    /// An address that reports `error` when it is called.
    pub fn trap(
        &mut self,
        error: Error,
        missing: Option<NameId>,
        memory: &mut Memory,
        writes: &mut Writes,
    ) -> Result<RemoteAddr> {
        Ok(self.reserve(Purpose::Fail(Box::new(error), missing), memory, writes)?.address)
    }

    /// Sends the callers of each trap to its missing function, if `find` now knows where that is.
    pub fn forward_traps(&mut self, find: impl Fn(NameId) -> Option<RemoteAddr>, writes: &mut Writes) {
        for (trampoline, purpose) in (0..).map(TrampolineId).zip(&mut self.purposes) {
            if let Some(Purpose::Fail(_, Some(name))) = *purpose
                && let Some(address) = find(name)
            {
                self.lazy_calls.answer(trampoline, address, writes);
                *purpose = None;
            }
        }
    }

    fn reserve(&mut self, purpose: Purpose, memory: &mut Memory, writes: &mut Writes) -> Result<Trampoline> {
        let trampoline = self.trampolines.reserve(memory, writes).ok_or(Error::Full("trampolines"))?;
        let index = trampoline.id.0 as usize;
        self.purposes.resize_with(self.purposes.len().max(index + 1), || None);
        self.purposes[index] = Some(purpose);
        Ok(trampoline)
    }

    pub fn callback(&self, trampoline: TrampolineId) -> Option<Callback> {
        Some(match self.purposes.get(trampoline.0 as usize)?.as_ref()? {
            Purpose::Compile(symbol) => Callback::Compile(*symbol),
            Purpose::Fail(error, _) => Callback::Fail(Error::clone(error)),
        })
    }

    /// Every trampoline in use, with its function unless it is a trap.
    pub fn trampolines(&self) -> impl Iterator<Item = (TrampolineId, Option<SymbolRef>)> {
        (0..).map(TrampolineId).zip(&self.purposes).filter_map(|(id, purpose)| match purpose.as_ref()? {
            Purpose::Compile(function) => Some((id, Some(*function))),
            Purpose::Fail(..) => Some((id, None)),
        })
    }

    pub fn fail(&self, trampoline: TrampolineId, writes: &mut Writes) {
        self.lazy_calls.fail(trampoline, writes);
    }

    pub fn address(&self, id: FunctionId) -> RemoteAddr {
        self.functions[id.0 as usize].stub.address
    }

    pub fn trampoline(&self, id: FunctionId) -> TrampolineId {
        self.functions[id.0 as usize].trampoline
    }

    pub fn code(&self, id: FunctionId) -> Option<RemoteAddr> {
        self.functions[id.0 as usize].code.map(|(code, _)| code)
    }

    /// Where a call whose field is at `field` should go for now.
    pub fn call(&mut self, id: FunctionId, field: RemoteAddr) -> RemoteAddr {
        let function = &mut self.functions[id.0 as usize];
        if let Some((code, Version::Final)) = function.code {
            return code;
        }
        if !is_patchable(field) {
            return function.stub.address;
        }
        let earlier = function.last_call.replace(self.calls.len() as u32);
        self.calls.push(Call { field, earlier });
        match function.code {
            Some((code, Version::Provisional)) => code,
            _ => function.stub.address,
        }
    }

    pub fn install(&mut self, id: FunctionId, code: RemoteAddr, version: Version, writes: &mut Writes) {
        let function = &mut self.functions[id.0 as usize];
        let was_active = function.code.is_some_and(|(_, version)| version != Version::Speculative);
        let version = if was_active && version == Version::Speculative { Version::Provisional } else { version };
        function.code = Some((code, version));
        if version != Version::Speculative {
            function.stub.bind(code, writes);
            let mut next = function.last_call;
            while let Some(call) = next.map(|index| &self.calls[index as usize]) {
                // All code lies in one arena, so this reaches.
                writes.store_u32(call.field, call_field(call.field, code));
                next = call.earlier;
            }
        }
        self.lazy_calls.answer(function.trampoline, code, writes);
    }

    pub fn activate(&mut self, id: FunctionId, writes: &mut Writes) {
        if let Some((code, Version::Speculative)) = self.functions[id.0 as usize].code {
            self.install(id, code, Version::Provisional, writes);
        }
    }
}
