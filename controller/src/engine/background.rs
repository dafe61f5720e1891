//! The threads that work ahead of the program. None starts until there is work for it, and nothing waits for them.

use std::sync::{Arc, MutexGuard, PoisonError};

use farjit_link::SymbolRef;

use super::tiering::Hot;
use super::{Engine, State};
use crate::compile::compiler_thread;

#[derive(Default)]
pub struct Background {
    /// The last is next, since the function that was entered last makes its calls first.
    guesses: Vec<SymbolRef>,
    threads: usize,
    sleeping: usize,
    stopped: bool,
}

enum Job {
    Speculate(SymbolRef),
    Optimise(Hot),
}

impl Engine {
    /// Has `functions` compiled in the background, the first first.
    pub(super) fn speculate(self: &Arc<Self>, mut state: MutexGuard<'_, State>, functions: &[SymbolRef]) {
        state.background.guesses.extend(functions.iter().rev());
        self.rouse(state, functions.len());
    }

    pub(super) fn stop_background(&self) {
        self.state().background.stopped = true;
        self.work_arrived.notify_all();
    }

    /// Finds a thread for each of some new jobs, as far as threads are allowed.
    pub(super) fn rouse(self: &Arc<Self>, mut state: MutexGuard<'_, State>, jobs: usize) {
        let background = &mut state.background;
        let woken = jobs.min(background.sleeping);
        let started = (jobs - woken).min(self.spare_threads.max(1) - background.threads);
        background.threads += started;
        drop(state);
        (0..woken).for_each(|_| self.work_arrived.notify_one());
        for _ in 0..started {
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
            // An event that still waits has found the other threads busy, and demand goes before speculation.
            self.serve_waiting(&mut pipeline);
        }
    }

    /// Waits for one, unless the program has ended.
    fn next_job(&self) -> Option<Job> {
        let mut state = self.state();
        while !state.background.stopped {
            if let Some(guess) = state.background.guesses.pop() {
                if state.claim_guess(guess) {
                    return Some(Job::Speculate(guess));
                }
                continue;
            }
            if let Some(hot) = state.tiers.take_hottest() {
                return Some(Job::Optimise(hot));
            }
            state.background.sleeping += 1;
            state = self.work_arrived.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.background.sleeping -= 1;
        }
        None
    }
}
