//! A lock that its holder may take again, as when a constructor calls the client and the client adds a module.
//!
//! A callback's action does the same from a thread of its own, a *guest*, while the constructor waits for it. So the
//! holder lends its turn to guests whenever it calls the program.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};

use crate::threads::lock;

thread_local! {
    /// Only compared.
    static GUEST_OF: Cell<*const Turns> = const { Cell::new(std::ptr::null()) };
    /// How many turns this thread holds, so that a call by one that holds none takes no lock.
    static HELD: Cell<usize> = const { Cell::new(0) };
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

/// While this exists, its thread may borrow turns.
pub struct Guest(*const Turns);

impl Drop for Guest {
    fn drop(&mut self) {
        GUEST_OF.set(self.0);
    }
}

impl Turns {
    pub fn admit_guest(&self) -> Guest {
        Guest(GUEST_OF.replace(self))
    }

    pub fn is_guest(&self) -> bool {
        std::ptr::eq(GUEST_OF.get(), self)
    }

    pub fn take(&self) -> Turn<'_> {
        self.push(false)
    }

    /// If it is this thread's turn, lets guests take turns until the result is dropped.
    pub fn lend(&self) -> Option<Turn<'_>> {
        let is_ours = |last: &Holder| last.thread == thread::current().id() && !last.is_lending;
        let has_turn = HELD.get() > 0 && lock(&self.holders).stack.last().is_some_and(is_ours);
        has_turn.then(|| self.push(true))
    }

    fn push(&self, is_lending: bool) -> Turn<'_> {
        let thread = thread::current().id();
        let admits = |last: &Holder| last.thread == thread || (last.is_lending && self.is_guest());
        let mut holders = self.wait_until(|stack| stack.last().is_none_or(admits));
        holders.stack.push(Holder { thread, is_lending });
        HELD.set(HELD.get() + 1);
        self.announce(&holders);
        Turn(self, holders.stack.len())
    }

    fn wait_until(&self, is_ready: impl Fn(&[Holder]) -> bool) -> MutexGuard<'_, Holders> {
        let mut holders = lock(&self.holders);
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
        HELD.set(HELD.get() - 1);
        self.0.announce(&holders);
    }
}
