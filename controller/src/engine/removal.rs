//! Frees what nothing can reach any more, once the calls that were in flight have ended.

use std::collections::VecDeque;
use std::sync::Arc;

use super::epochs::Epoch;
use super::{Engine, State};

type Release = Box<dyn FnOnce(&Engine, &mut State) + Send>;

/// What waits for its epoch to pass, oldest first.
#[derive(Default)]
pub struct Garbage(VecDeque<(Epoch, Release)>);

/// While this exists, nothing that could be reached when it was made is reused.
pub struct Pin<E: AsRef<Engine>> {
    engine: E,
    epoch: Epoch,
}

impl<E: AsRef<Engine>> Drop for Pin<E> {
    fn drop(&mut self) {
        let engine = self.engine.as_ref();
        if engine.epochs.leave(self.epoch) {
            engine.collect(&mut engine.state());
        }
    }
}

impl Engine {
    /// For the length of a call.
    pub fn pin(self: &Arc<Self>) -> Pin<&Arc<Self>> {
        Pin { engine: self, epoch: self.epochs.enter() }
    }

    /// For a checkpoint, a template or a call on another thread.
    pub fn pin_owned(self: &Arc<Self>) -> Pin<Arc<Self>> {
        Pin { engine: Arc::clone(self), epoch: self.epochs.enter() }
    }

    /// Calls `release`, at once or later, when every call now in flight has ended.
    pub fn defer(&self, state: &mut State, release: impl FnOnce(&Self, &mut State) + Send + 'static) {
        state.garbage.0.push_back((self.epochs.now(), Box::new(release)));
        self.collect(state);
    }

    pub(super) fn collect(&self, state: &mut State) {
        while let Some((_, release)) = state.garbage.0.pop_front_if(|(epoch, _)| self.epochs.has_passed(*epoch)) {
            release(self, state);
        }
    }
}
