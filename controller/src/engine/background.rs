//! The threads that work ahead of the program. None starts until there is work for it, and nothing waits for them.
//!
//! They leave one CPU to the program and the thread that serves it, which take turns. While both wait for a function
//! that a background thread has begun, one more thread speculates in their place.

use std::sync::atomic::Ordering;
use std::sync::{Arc, MutexGuard, PoisonError};
use std::thread;

use farjit_link::SymbolRef;

use super::guesses::Guesses;
use super::tiering::Hot;
use super::{Engine, State};
use crate::threads::compiler_thread;

/// Hot code is sure to be of use, so it goes before guesses with less than this chance.
const LIKELY: f32 = 0.25;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Keeps off the CPU on which the program was started.
    Regular,
    /// Uses that CPU while the program waits.
    StandIn,
}

#[derive(Default)]
pub struct Background {
    pub guesses: Guesses,
    /// How many of the guesses that are being compiled the program has called.
    pub awaited: usize,
    /// One for each [`Role`].
    crews: [Crew; 2],
    stopped: bool,
}

#[derive(Default)]
struct Crew {
    threads: usize,
    sleeping: usize,
}

enum Job {
    Speculate(SymbolRef),
    Optimise(Hot),
}

impl Engine {
    pub(super) fn stop_background(&self) {
        self.state().background.stopped = true;
        self.work_arrived.iter().for_each(|arrived| arrived.notify_all());
    }

    /// Finds a thread for each of some new jobs, as far as threads are allowed.
    pub(super) fn rouse(self: &Arc<Self>, mut state: MutexGuard<'_, State>, mut jobs: usize) {
        let background = &mut state.background;
        // Optimising needs a thread even when no CPU is spare.
        let allowed = [(Role::Regular, self.spare_threads.max(1)), (Role::StandIn, background.awaited.min(1))];
        let orders = allowed.map(|(role, allowed)| {
            let crew = &mut background.crews[role as usize];
            let wanted = jobs.min(allowed.saturating_sub(crew.threads - crew.sleeping));
            let woken = wanted.min(crew.sleeping);
            crew.threads += wanted - woken;
            jobs -= wanted;
            (role, woken, wanted - woken)
        });
        drop(state);
        for (role, woken, started) in orders {
            (0..woken).for_each(|_| self.work_arrived[role as usize].notify_one());
            (0..started).for_each(|_| self.start_thread(role));
        }
    }

    fn start_thread(self: &Arc<Self>, role: Role) {
        let engine = Arc::clone(self);
        match compiler_thread().spawn(move || engine.work(role)) {
            // It has to run for a moment, to move itself.
            Ok(_) => thread::yield_now(),
            Err(error) => tracing::warn!(%error, "cannot start a background thread"),
        }
    }

    fn work(self: &Arc<Self>, role: Role) {
        if role == Role::Regular {
            self.elsewhere.go();
        }
        let mut pipeline = self.pipeline();
        while let Some(job) = self.next_job(role) {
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
    fn next_job(&self, role: Role) -> Option<Job> {
        let mut state = self.state();
        while !state.background.stopped {
            if let Some(job) = take_job(&mut state, role) {
                return Some(job);
            }
            state.background.crews[role as usize].sleeping += 1;
            state = self.work_arrived[role as usize].wait(state).unwrap_or_else(PoisonError::into_inner);
            state.background.crews[role as usize].sleeping -= 1;
        }
        None
    }
}

fn take_job(state: &mut State, role: Role) -> Option<Job> {
    match role {
        Role::StandIn if state.background.awaited == 0 => None,
        // Optimising takes too long for a thread that only stands in.
        Role::StandIn => state.claim_guess(0.0).map(Job::Speculate),
        Role::Regular => (state.claim_guess(LIKELY).map(Job::Speculate))
            .or_else(|| state.tiers.take_hottest().map(Job::Optimise))
            .or_else(|| state.claim_guess(0.0).map(Job::Speculate)),
    }
}
