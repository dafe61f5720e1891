//! Calls constructors and destructors, on the calling thread's lane. The caller has a turn.

use std::sync::Arc;

use farjit_protocol::{Arguments, RemoteAddr, Returned};

use super::Engine;
use crate::Result;

impl Engine {
    pub fn call(self: &Arc<Self>, function: RemoteAddr, arguments: Arguments) -> Result<Returned> {
        let _pin = self.pin();
        self.on_lane(None, |lane| lane.call(function, arguments))
    }
}
