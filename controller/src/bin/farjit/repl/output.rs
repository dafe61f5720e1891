//! Standard output, which the program and the REPL share. The program's passes through here, so that the REPL knows
//! whether its last line is finished.

use std::fmt::Display;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// All that a pipe holds, so that one read empties it.
const PIPE_BYTES: usize = 1 << 16;

pub struct Output {
    from_program: PipeReader,
    /// For each executor to write to.
    pub for_program: Arc<OwnedFd>,
    state: Mutex<State>,
}

struct State {
    buffer: Vec<u8>,
    is_mid_line: bool,
    is_broken: bool,
}

impl Output {
    pub fn start() -> io::Result<Arc<Self>> {
        let (from_program, for_program) = io::pipe()?;
        let state = Mutex::new(State { buffer: vec![0; PIPE_BYTES], is_mid_line: false, is_broken: false });
        let output = Arc::new(Self { from_program, for_program: Arc::new(for_program.into()), state });
        let shared = Arc::clone(&output);
        thread::Builder::new().spawn(move || {
            loop {
                shared.has_more(PollTimeout::NONE);
                drop(shared.catch_up());
            }
        })?;
        Ok(output)
    }

    /// Passes on what the program has written so far, and ends its last line.
    pub fn end_line(&self) {
        self.catch_up().end_line();
    }

    /// Writes a line of the REPL's own.
    pub fn line(&self, text: impl Display) {
        let mut state = self.catch_up();
        state.end_line();
        state.is_broken |= !emit(format!("{text}\n").as_bytes());
    }

    /// Whether nothing reads the output any more.
    pub fn is_broken(&self) -> bool {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).is_broken
    }

    fn has_more(&self, patience: PollTimeout) -> bool {
        poll(&mut [PollFd::new(self.from_program.as_fd(), PollFlags::POLLIN)], patience) == Ok(1)
    }

    fn catch_up(&self) -> MutexGuard<'_, State> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if self.has_more(PollTimeout::ZERO)
            && let Ok(length @ 1..) = (&self.from_program).read(&mut state.buffer)
        {
            state.is_mid_line = state.buffer[length - 1] != b'\n';
            state.is_broken |= !emit(&state.buffer[..length]);
        }
        state
    }
}

impl State {
    fn end_line(&mut self) {
        if std::mem::take(&mut self.is_mid_line) {
            self.is_broken |= !emit(b"\n");
        }
    }
}

fn emit(bytes: &[u8]) -> bool {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).is_ok()
}
