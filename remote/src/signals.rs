//! Catches the signals that would end a command, for it to pass on or to clean up after.

use farjit_executor::is_signal_ignored;
use farjit_protocol::{Error, Result};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};

use crate::spawn;

const FORWARDED: [Signal; 8] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGABRT,
];

/// Signals that are blocked, and wait to be forwarded.
pub(crate) struct Caught(SignalFd);

impl Caught {
    /// Blocks them in this thread and those that it starts. One that is ignored, as under `nohup`, stays so.
    pub fn block() -> Result<Self> {
        let set: SigSet = FORWARDED.into_iter().filter(|&signal| !is_signal_ignored(signal as i32)).collect();
        let caught = set.thread_block().and_then(|()| SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC));
        caught.map(Self).map_err(Error::system("catch signals"))
    }

    /// `forward` gets each signal, and whether it came from the terminal.
    pub fn forward(self, forward: impl Fn(i32, bool) + Send + 'static) -> Result<()> {
        spawn(move || {
            loop {
                match self.0.read_signal() {
                    Ok(Some(caught)) => forward(caught.ssi_signo as i32, caught.ssi_code == libc::SI_KERNEL),
                    Err(nix::Error::EINTR) => {}
                    _ => return,
                }
            }
        })
    }
}
