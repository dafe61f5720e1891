//! The threads that work ahead of the program. None starts until there is work for it, and nothing waits for them.
//!
//! They leave one CPU to the program and the thread that serves it, which take turns. While both wait for a function
//! that a background thread has begun, one more thread speculates in their place.

use std::sync::atomic::Ordering;
use std::sync::{Arc, MutexGuard, PoisonError};

use farjit_link::SymbolRef;

use super::guesses::Guesses;
use super::tiering::Hot;
use super::{Engine, State};
use crate::compile::compiler_thread;

/// Hot code is sure to be of use, so it goes before guesses with less than this chance.
const LIKELY: f32 = 0.25;

#[derive(Default)]
pub struct Background {
    pub guesses: Guesses,
    /// How many of the guesses that are being compiled the program has called.
    pub awaited: usize,
    threads: usize,
    sleeping: usize,
    stopped: bool,
}

impl Background {
    fn awake(&self) -> usize {
        self.threads - self.sleeping
    }
}

enum Job {
    Speculate(SymbolRef),
    Optimise(Hot),
}

impl Engine {
    pub(super) fn stop_background(&self) {
        self.state().background.stopped = true;
        self.work_arrived.notify_all();
    }

    /// Optimising needs a thread even when no CPU is spare.
    fn usual_threads(&self) -> usize {
        self.spare_threads.max(1)
    }

    fn allowed_threads(&self, background: &Background) -> usize {
        self.usual_threads() + background.awaited.min(1)
    }

    /// Finds a thread for each of some new jobs, as far as threads are allowed.
    pub(super) fn rouse(self: &Arc<Self>, mut state: MutexGuard<'_, State>, jobs: usize) {
        let background = &mut state.background;
        let wanted = jobs.min(self.allowed_threads(background).saturating_sub(background.awake()));
        let woken = wanted.min(background.sleeping);
        background.threads += wanted - woken;
        drop(state);
        (0..woken).for_each(|_| self.work_arrived.notify_one());
        for _ in woken..wanted {
            let engine = Arc::clone(self);
            if let Err(error) = compiler_thread().spawn(move || engine.work()) {
                tracing::warn!(%error, "cannot start a background thread");
            }
        }
    }

    fn work(self: &Arc<Self>) {
        let mut pipeline = self.pipeline();
        while let Some(job) = self.next_job() {
            match job {
                Job::Speculate(symbol) => {
                    if let Some(function) = self.modules.function(symbol) {
                        self.compile(&mut pipeline, function);
                    }
                }
                Job::Optimise(hot) => self.tier_up(&mut pipeline, hot),
            }
            // Demand goes before speculation.
            if self.server_is_busy.load(Ordering::Relaxed) {
                self.serve_waiting(&mut pipeline);
            }
        }
    }

    /// Waits for one, unless the program has ended.
    fn next_job(&self) -> Option<Job> {
        let mut state = self.state();
        while !state.background.stopped {
            if let Some(job) = self.take_job(&mut state) {
                return Some(job);
            }
            state.background.sleeping += 1;
            state = self.work_arrived.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.background.sleeping -= 1;
        }
        None
    }

    fn take_job(&self, state: &mut State) -> Option<Job> {
        let awake = state.background.awake();
        if awake > self.allowed_threads(&state.background) {
            return None;
        }
        // Optimising takes too long for a thread that only stands in.
        let hot = |state: &mut State| (awake <= self.usual_threads()).then(|| state.tiers.take_hottest()).flatten();
        (state.claim_guess(LIKELY).map(Job::Speculate))
            .or_else(|| hot(state).map(Job::Optimise))
            .or_else(|| state.claim_guess(0.0).map(Job::Speculate))
    }
}
