//! What becomes of code that reaches something which cannot be compiled or linked.
//!
//! A whole program ends. In a service the trampoline leads to a host function that fails, which unwinds the call.

use std::sync::{Arc, Mutex, Weak};

use farjit_protocol::{RemoteAddr, TrampolineId, Writes};
use rustc_hash::FxHashMap;

use super::{Engine, State};
use crate::threads::lock;
use crate::{Error, Result};

/// The trampolines that have been refused.
#[derive(Default)]
pub struct Failures {
    /// The engine, once it has calls to unwind.
    pub(super) service: Weak<Engine>,
    refused: FxHashMap<TrampolineId, Option<Thrower>>,
    /// A thread that is late in one of these still fails, so they need not wait for an epoch.
    spare: Vec<Thrower>,
}

/// A host function that gives an error.
struct Thrower {
    address: RemoteAddr,
    error: Arc<Mutex<Error>>,
}

impl Failures {
    /// Says whether it had been refused.
    pub fn remove(&mut self, trampoline: &TrampolineId) -> bool {
        self.refused.remove(trampoline).map(|thrower| self.spare.extend(thrower)).is_some()
    }
}

impl Engine {
    /// Reports `error`, once, and makes it the fate of those who call `trampoline`.
    pub(super) fn refuse(&self, state: &mut State, trampoline: TrampolineId, error: &Error) {
        // The link is down, which whoever waits for the executor reports.
        let is_lost = matches!(error, Error::Executor(_)) && self.executor.write(&Writes::default()).is_err();
        if is_lost || state.failed.refused.contains_key(&trampoline) {
            return;
        }
        self.report(error);
        let thrower = state.failed.service.upgrade().and_then(|engine| engine.thrower(state, error).ok());
        self.patch(state, |linker, writes| match &thrower {
            Some(thrower) => linker.answer(trampoline, thrower.address, writes),
            None => linker.fail(trampoline, writes),
        });
        state.failed.refused.insert(trampoline, thrower);
    }

    fn thrower(self: &Arc<Self>, state: &mut State, error: &Error) -> Result<Thrower> {
        if let Some(spare) = state.failed.spare.pop() {
            *lock(&spare.error) = error.clone();
            return Ok(spare);
        }
        let error = Arc::new(Mutex::new(error.clone()));
        let shared = Arc::clone(&error);
        let throw = move || Err::<(), _>(lock(&shared).clone());
        Ok(Thrower { address: self.host_stub(state, throw)?.1, error })
    }
}
