//! The descriptors under a link, on which no wait is endless.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::Child;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use farjit_protocol::{Error, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, Shutdown, send, setsockopt, shutdown, sockopt};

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
        // Only TCP has this option.
        _ = setsockopt(&input, sockopt::TcpNoDelay, &true);
        Self { input: input.into(), output: output.map(File::from), command: Mutex::new(command), timeout }
    }

    fn output(&self) -> &File {
        self.output.as_ref().unwrap_or(&self.input)
    }

    /// Reads at least a byte, before the timeout has passed `since`.
    pub fn read(&self, buffer: &mut [u8], since: Instant) -> Result<usize> {
        loop {
            if !wait_for(&self.input, PollFlags::POLLIN, since, self.timeout) {
                return Err(self.explain(ErrorKind::WouldBlock.into()));
            }
            match (&self.input).read(buffer) {
                Ok(0) => return Err(Error::Disconnected),
                Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
                outcome => return outcome.map_err(|error| self.explain(error)),
            }
        }
    }

    /// Gives up when the peer has taken nothing for as long as the timeout.
    pub fn write(&self, mut bytes: &[u8]) -> Result<()> {
        let mut since = Instant::now();
        while !bytes.is_empty() {
            match self.write_some(bytes) {
                Ok(count) => (bytes, since) = (&bytes[count..], Instant::now()),
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) if since.elapsed() < self.timeout => {
                    wait_for(self.output(), PollFlags::POLLOUT, since, self.timeout);
                }
                Err(error) => return Err(self.explain(error.into())),
            }
        }
        Ok(())
    }

    /// Never waits. The descriptor may be shared with other processes, so it cannot be made non-blocking.
    fn write_some(&self, bytes: &[u8]) -> nix::Result<usize> {
        let output = self.output();
        match send(output.as_raw_fd(), bytes, MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL) {
            // A pipe that is ready has room for this much.
            Err(Errno::ENOTSOCK) if wait_for(output, PollFlags::POLLOUT, Instant::now(), Duration::ZERO) => {
                nix::unistd::write(output, &bytes[..bytes.len().min(libc::PIPE_BUF)])
            }
            Err(Errno::ENOTSOCK) => Err(Errno::EAGAIN),
            outcome => outcome,
        }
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

    /// Hangs up once the peer has. Closing a socket with input unread would discard what has not yet been sent.
    pub fn finish(&self) {
        if shutdown(self.output().as_raw_fd(), Shutdown::Write).is_ok() {
            wait_for(&self.input, PollFlags::from_bits_retain(libc::POLLRDHUP), Instant::now(), GRACE);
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

/// False if `limit` has passed `since`, and `file` is not ready.
fn wait_for(file: &File, events: PollFlags, since: Instant, limit: Duration) -> bool {
    loop {
        let left = PollTimeout::try_from(limit.saturating_sub(since.elapsed())).unwrap_or(PollTimeout::MAX);
        match poll(&mut [PollFd::new(file.as_fd(), events)], left) {
            Err(Errno::EINTR) => {}
            ready => return ready != Ok(0),
        }
    }
}
