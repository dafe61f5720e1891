//! Keeps calls away while the executor is copied or replaced.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, TryLockError};
use std::thread;
use std::time::Duration;

use farjit_protocol as protocol;

use super::lanes::Route;
use super::lock;
use crate::engine::Engine;
use crate::{Error, Result};

fn call_in_flight() -> Error {
    protocol::Error::Busy("a call is in flight".into()).into()
}

impl Engine {
    /// Runs `work` while the executor is serving, and its main lane is idle.
    pub(crate) fn with_idle_executor<T>(self: &Arc<Self>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.serve()?;
        match self.calls.lanes.main.try_lock() {
            Err(TryLockError::WouldBlock) => Err(call_in_flight()),
            _held => work(),
        }
    }

    /// Kills the executor, waits for every call to fail, and has `work` put another in its place.
    pub(crate) fn replacing_executor<T>(self: &Arc<Self>, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (lanes, hosts) = (&self.calls.lanes, &self.calls.hosts);
        if Route::innermost(Arc::as_ptr(self)).is_some() {
            return Err(call_in_flight());
        }
        lanes.generation.fetch_add(1, SeqCst);
        self.executor.signal(libc::SIGKILL)?;
        let _main = lock(&lanes.main);
        while lanes.in_use.load(SeqCst) != 0 || hosts.door_is_open.load(SeqCst) {
            thread::sleep(Duration::from_micros(50));
        }
        let outcome = work()?;
        lanes.generation.fetch_add(1, SeqCst);
        if hosts.are_any() {
            self.open_door()?;
        }
        Ok(outcome)
    }
}
