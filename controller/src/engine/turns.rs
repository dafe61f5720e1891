//! A lock that its holder may take again, as when a constructor calls the client and the client adds a module.
//!
//! A callback's action does the same from a thread of its own, a *guest*, while the constructor waits for it. So the
//! holder lends its turn to guests while it runs the program's code.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

thread_local! {
    static IS_GUEST: Cell<bool> = const { Cell::new(false) };
}

/// Lets this thread borrow turns.
pub fn become_guest() {
    IS_GUEST.set(true);
}

#[derive(Default)]
pub struct Turns {
    holders: Mutex<Holders>,
    changed: Condvar,
}

#[derive(Default)]
struct Holders {
    /// Only the last may act.
    stack: Vec<Holder>,
    waiting: usize,
}

#[derive(Clone, Copy)]
struct Holder {
    thread: ThreadId,
    is_lending: bool,
}

/// A turn, or the loan of one, with its place in the stack.
pub struct Turn<'a>(&'a Turns, usize);

impl Turns {
    pub fn take(&self) -> Turn<'_> {
        self.push(false)
    }

    /// Lets guests take turns until the result is dropped. The caller has a turn.
    pub fn lend(&self) -> Turn<'_> {
        self.push(true)
    }

    fn push(&self, is_lending: bool) -> Turn<'_> {
        let thread = thread::current().id();
        let admits = |last: &Holder| last.thread == thread || (last.is_lending && IS_GUEST.get());
        let mut holders = self.wait_until(|stack| stack.last().is_none_or(admits));
        holders.stack.push(Holder { thread, is_lending });
        self.announce(&holders);
        Turn(self, holders.stack.len())
    }

    fn wait_until(&self, is_ready: impl Fn(&[Holder]) -> bool) -> MutexGuard<'_, Holders> {
        let mut holders = self.holders.lock().unwrap_or_else(PoisonError::into_inner);
        holders.waiting += 1;
        let waited = self.changed.wait_while(holders, |holders| !is_ready(&holders.stack));
        let mut holders = waited.unwrap_or_else(PoisonError::into_inner);
        holders.waiting -= 1;
        holders
    }

    fn announce(&self, holders: &Holders) {
        if holders.waiting > 0 {
            self.changed.notify_all();
        }
    }
}

impl Drop for Turn<'_> {
    /// Waits for any guest to finish.
    fn drop(&mut self) {
        let mut holders = self.0.wait_until(|stack| stack.len() == self.1);
        holders.stack.pop();
        self.0.announce(&holders);
    }
}
