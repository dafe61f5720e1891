//! Calls constructors and destructors, on the executor's main thread. The caller has a turn.

use std::sync::Arc;

use farjit_protocol::{Arguments, FromLane, LaneId, RemoteAddr, Request, Returned, ToLane};

use super::Engine;
use crate::{Error, Result};

impl Engine {
    pub fn call(self: &Arc<Self>, function: RemoteAddr, arguments: Arguments) -> Result<Returned> {
        if self.listening.get().is_none() {
            self.executor.ask(vec![Request::Serve])?;
        }
        self.listen()?;
        let (_pin, _lent) = (self.pin(), self.turns.lend());
        self.executor.send_on(LaneId::MAIN, &ToLane::Call(function, arguments), None)?;
        match self.executor.receive_on(LaneId::MAIN, None)? {
            FromLane::Returned(returned) => Ok(returned),
            other => Err(Error::Misuse(format!("a constructor or destructor did not return: {other:?}"))),
        }
    }
}
