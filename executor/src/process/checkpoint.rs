//! The executor's half of a checkpoint: a frozen copy of itself, which makes a running copy whenever it is told to.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

use farjit_protocol::{Error, Result};
use nix::unistd::Pid;

use super::{fork, lazy, service};
use crate::mailbox::{FORK_FAILED, THAW_SIGNAL};
use crate::{sys, tasks};

/// Returns in the original, and again in each process that takes its place. The supervisor has ended the control lane.
pub(super) fn take() -> Result<()> {
    service::await_control_thread()?;
    let outcome = refuse_threads().and_then(|()| freeze_a_copy());
    service::start_control_thread().unwrap_or_else(|error| super::run::fail_with(&error));
    outcome
}

fn refuse_threads() -> Result<()> {
    match other_threads().map_err(Error::system("count the executor's threads"))? {
        0 => Ok(()),
        1 => Err(Error::Busy("another thread is running, and a checkpoint can hold only one".into())),
        count => Err(Error::Busy(format!("{count} other threads are running, and a checkpoint can hold only one"))),
    }
}

fn other_threads() -> std::io::Result<u64> {
    // A folder has two links, and one more for each folder in it.
    if nix::sys::stat::stat("/proc/self/task")?.st_nlink == 3 {
        return Ok(0);
    }
    Ok(tasks::count_living("self")?.saturating_sub(1))
}

fn freeze_a_copy() -> Result<()> {
    // What both copies held in a buffer would be written twice.
    // SAFETY: null stands for every stream.
    unsafe { libc::fflush(ptr::null_mut()) };
    // The copy is in the terminal's process group, and must outlive Ctrl-C.
    let blocked = sys::mask_signals(libc::SIG_SETMASK, !0);
    // SAFETY: the caller has found no other thread, and only this one could start any.
    let copy = unsafe { fork::sibling(&lazy::mailbox().forked) };
    if copy == Ok(None) {
        stay_frozen();
    }
    sys::mask_signals(libc::SIG_SETMASK, blocked);
    copy.map(drop).map_err(Error::system("fork the executor"))
}

/// Returns only in the processes that it makes.
fn stay_frozen() {
    let announcement = &lazy::mailbox().forked;
    loop {
        while next_signal() != Some((THAW_SIGNAL, Pid::parent())) {}
        // SAFETY: a copy has one thread.
        match unsafe { fork::sibling(announcement) } {
            Ok(None) => return,
            Ok(Some(_)) => {}
            Err(_) => announcement.store(FORK_FAILED, SeqCst),
        }
        sys::futex_wake(announcement, 1);
    }
}

/// Takes any signal, so that none stays pending, and says who sent it.
fn next_signal() -> Option<(c_int, Pid)> {
    // SAFETY: zeros are valid for both, and any signal that a process sent has a sender.
    unsafe {
        let (mut all, mut info) = (mem::zeroed(), mem::zeroed::<libc::siginfo_t>());
        libc::sigfillset(&mut all);
        let signal = libc::sigwaitinfo(&all, &mut info);
        (signal > 0 && info.si_code == libc::SI_USER).then(|| (signal, Pid::from_raw(info.si_pid())))
    }
}
