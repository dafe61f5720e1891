//! A lock that its holder may take again, as when a constructor calls the client and the client adds a module.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

#[derive(Default)]
pub struct Turns {
    lock: Mutex<()>,
    holder: Mutex<Option<ThreadId>>,
}

/// Only a thread's outermost turn holds the lock.
pub struct Turn<'a>(Option<(&'a Turns, MutexGuard<'a, ()>)>);

impl Turns {
    pub fn take(&self) -> Turn<'_> {
        let this = Some(thread::current().id());
        if *self.holder() == this {
            return Turn(None);
        }
        let guard = self.lock.lock().unwrap_or_else(PoisonError::into_inner);
        *self.holder() = this;
        Turn(Some((self, guard)))
    }

    fn holder(&self) -> MutexGuard<'_, Option<ThreadId>> {
        self.holder.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some((turns, _)) = &self.0 {
            *turns.holder() = None;
        }
    }
}
