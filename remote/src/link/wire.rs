//! The descriptors under a link, on which no wait is endless.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Child;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use farjit_protocol::{Error, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{Shutdown, setsockopt, shutdown, sockopt};
use nix::sys::time::TimeVal;

use crate::lock;

/// How long a peer gets to read our last words, and a transport's command to exit.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Wire {
    input: File,
    /// Absent if the input is a socket that serves both ways.
    output: Option<File>,
    command: Mutex<Option<Child>>,
    pub timeout: Duration,
}

impl Wire {
    pub fn new(input: OwnedFd, output: Option<OwnedFd>, command: Option<Child>, timeout: Duration) -> Self {
        let wire = Self { input: input.into(), output: output.map(File::from), command: Mutex::new(command), timeout };
        // Pipes have neither option, and Unix sockets only the first.
        let limit = TimeVal::new(timeout.as_secs().try_into().unwrap_or(i64::MAX), timeout.subsec_micros().into());
        _ = setsockopt(wire.output(), sockopt::SendTimeout, &limit);
        _ = setsockopt(wire.output(), sockopt::TcpNoDelay, &true);
        wire
    }

    fn output(&self) -> &File {
        self.output.as_ref().unwrap_or(&self.input)
    }

    /// Reads at least a byte, before the timeout has passed `since`.
    pub fn read(&self, buffer: &mut [u8], since: Instant) -> Result<usize> {
        loop {
            if !self.wait_for(PollFlags::POLLIN, since, self.timeout) {
                return Err(self.explain(ErrorKind::WouldBlock.into()));
            }
            match (&self.input).read(buffer) {
                Ok(0) => return Err(Error::Disconnected),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                outcome => return outcome.map_err(|error| self.explain(error)),
            }
        }
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        self.output().write_all(bytes).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: io::Error) -> Error {
        match error.kind() {
            ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => Error::Disconnected,
            ErrorKind::WouldBlock => {
                Error::Link(format!("the connection timed out: the peer has not answered for {:?}", self.timeout))
            }
            _ => Error::system("use the connection")(error),
        }
    }

    fn wait_for(&self, events: PollFlags, since: Instant, limit: Duration) -> bool {
        loop {
            let left = PollTimeout::try_from(limit.saturating_sub(since.elapsed())).unwrap_or(PollTimeout::MAX);
            match poll(&mut [PollFd::new(self.input.as_fd(), events)], left) {
                Err(nix::Error::EINTR) => {}
                ready => return ready != Ok(0),
            }
        }
    }

    /// Hangs up once the peer has. Closing a socket with input unread would discard what has not yet been sent.
    pub fn finish(&self) {
        if shutdown(self.output().as_raw_fd(), Shutdown::Write).is_ok() {
            self.wait_for(PollFlags::from_bits_retain(libc::POLLRDHUP), Instant::now(), GRACE);
        }
        self.hang_up();
    }

    /// Ends every read and write of a socket, and the command behind it.
    pub fn hang_up(&self) {
        _ = shutdown(self.input.as_raw_fd(), Shutdown::Both);
        let mut command = lock(&self.command);
        let Some(mut child) = command.take() else { return };
        let start = Instant::now();
        while matches!(child.try_wait(), Ok(None)) && start.elapsed() < GRACE {
            thread::sleep(Duration::from_millis(2));
        }
        _ = child.kill();
        _ = child.wait();
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        if lock(&self.command).is_some() {
            self.hang_up();
        }
    }
}
