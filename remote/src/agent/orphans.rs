//! Finds the descendants of executors, however they have detached themselves.
//!
//! A process that is a *subreaper* inherits its orphaned descendants, as children of its main thread. Whatever other
//! threads start is their own child, so the two kinds are never confused.

use std::fs;
use std::sync::{Mutex, mpsc};
use std::thread;
use std::time::Duration;

use farjit_protocol::{Error, Result};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::lock;

const REAPING_INTERVAL: Duration = Duration::from_millis(250);

/// The orphans that this process has inherited.
pub struct Orphans {
    /// The children that the process had from the start. The lock keeps a number from being freed while it is in use.
    spared: Mutex<Vec<Pid>>,
}

/// Makes this process inherit its orphaned descendants, and runs `work` on another thread. This one, which must be the
/// main thread, reaps those that end, and leaves every signal to the others.
pub fn with_orphans<T: Send>(work: impl FnOnce(&Orphans) -> Result<T> + Send) -> Result<T> {
    nix::sys::prctl::set_child_subreaper(true).map_err(Error::system("adopt orphaned processes"))?;
    let orphans = &Orphans { spared: Mutex::new(children().map_err(Error::system("list child processes"))?) };
    let mask = SigSet::all().thread_swap_mask(nix::sys::signal::SigmaskHow::SIG_BLOCK);
    let mask = mask.map_err(Error::system("block signals"))?;
    thread::scope(|scope| {
        let (finish, finished) = mpsc::channel();
        let worker = move || {
            finish.send(mask.thread_set_mask().map_err(Error::system("unblock signals")).and_then(|()| work(orphans)))
        };
        thread::Builder::new().spawn_scoped(scope, worker).map_err(Error::system("start a thread"))?;
        loop {
            match finished.recv_timeout(REAPING_INTERVAL) {
                Ok(outcome) => return outcome,
                Err(mpsc::RecvTimeoutError::Timeout) => orphans.reap(),
                // The scope passes the panic on.
                Err(mpsc::RecvTimeoutError::Disconnected) => return Err(Error::Disconnected),
            }
        }
    })
}

impl Orphans {
    fn reap(&self) {
        let spared = lock(&self.spared);
        others(&spared)
            .into_iter()
            .for_each(|orphan| _ = waitpid(orphan, Some(WaitPidFlag::WNOHANG | WaitPidFlag::__WALL)));
    }

    /// Kills them all, and the orphans that this makes. One that this process may not signal is left.
    pub fn kill(&self) {
        let spared = lock(&self.spared);
        loop {
            let mut killed = others(&spared);
            killed.retain(|&orphan| kill(orphan, Signal::SIGKILL).is_ok());
            if killed.is_empty() {
                return;
            }
            killed.into_iter().for_each(|orphan| _ = waitpid(orphan, Some(WaitPidFlag::__WALL)));
        }
    }
}

fn others(spared: &[Pid]) -> Vec<Pid> {
    children().into_iter().flatten().filter(|child| !spared.contains(child)).collect()
}

fn children() -> std::io::Result<Vec<Pid>> {
    let list = fs::read_to_string(format!("/proc/self/task/{}/children", Pid::this()))?;
    Ok(list.split_whitespace().filter_map(|pid| pid.parse().ok().map(Pid::from_raw)).collect())
}
