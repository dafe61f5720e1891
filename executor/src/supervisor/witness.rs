//! Tells a signal sent to the whole process group from one sent to this process alone.
//!
//! The executor gets its own copy of the first kind, so only the second is to be relayed, but the two
//! arrive looking the same. The witness is an idle member of the group that blocks every signal. Linux
//! signals a group's newest members first, so whatever went to the group is already pending there.

use std::ffi::{c_char, c_int};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::unistd::{ForkResult, Pid, fork};

use super::child;
use crate::startup;
use crate::sys::{self, SignalSet};

pub(super) struct Witness {
    pid: Pid,
    socket: UnixStream,
}

impl Witness {
    pub(super) fn spawn() -> io::Result<Self> {
        let (socket, witness_socket) = UnixStream::pair()?;
        let blocked = sys::mask_signals(libc::SIG_SETMASK, !0);
        // SAFETY: the child takes no lock and allocates nothing, so it does not miss the other threads.
        let forked = match unsafe { fork() } {
            Ok(ForkResult::Child) => testify(&witness_socket, socket.as_raw_fd()),
            Ok(ForkResult::Parent { child }) => Ok(Self { pid: child, socket }),
            Err(cause) => Err(cause.into()),
        };
        sys::mask_signals(libc::SIG_SETMASK, blocked);
        forked
    }

    /// Whether the witness too was sent `signal`, which it then forgets.
    pub(super) fn take(&self, signal: c_int) -> bool {
        let mut pending = [0];
        (&self.socket).write_all(&[signal as u8]).and_then(|()| (&self.socket).read_exact(&mut pending)).is_ok()
            && pending == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        child::destroy(self.pid);
    }
}

/// Answers questions until the command ends.
fn testify(mut socket: &UnixStream, other_end: RawFd) -> ! {
    // SAFETY: this process never returns to the code that owns the descriptors or reads the arguments,
    // which are a list of writable strings that ends with a null pointer.
    unsafe {
        libc::close(other_end);
        // Another thread may be waiting for the end of a pipe that happened to be open.
        let own = socket.as_raw_fd() as usize;
        sys::syscall(libc::SYS_close_range, [0, own.saturating_sub(1), 0, 0]);
        sys::syscall(libc::SYS_close_range, [own + 1, u32::MAX as usize, 0, 0]);
        // A signal sent to the command by name must not come here too.
        _ = nix::sys::prctl::set_name(c"signal-witness");
        let mut argument = startup::inherited().argv as *const *mut c_char;
        while !argument.is_null() && !(*argument).is_null() {
            (*argument).write_bytes(0, libc::strlen(*argument));
            argument = argument.add(1);
        }
    }
    let mut signal = [0];
    while socket.read_exact(&mut signal).is_ok() {
        let set: SignalSet = 1 << (signal[0] - 1);
        let no_wait = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the set and the timeout outlive the call, which writes no memory.
        let taken = unsafe {
            sys::syscall(
                libc::SYS_rt_sigtimedwait,
                [&raw const set as usize, 0, &raw const no_wait as usize, size_of::<SignalSet>()],
            )
        };
        _ = socket.write_all(&[u8::from(taken > 0)]);
    }
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}
