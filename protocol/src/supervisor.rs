//! Everything that a controller can ask of a supervisor, wherever that runs.

use std::time::Instant;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::{Breach, CrashRecord, FromLane, Handshake, LaneId, RemoteAddr, Reply, Request, ToLane, Writes};

/// The owner of one executor. Any number of threads may call it at once, except that set-up is one
/// conversation. Dropping it kills the executor.
pub trait Supervisor: Send + Sync {
    /// Whether the executor is across a link, where a round trip costs more than compiling a function does.
    fn is_remote(&self) -> bool {
        false
    }

    /// Waits for the executor to describe itself; later calls return at once.
    fn handshake(&self) -> Result<&Handshake>;

    /// Sends set-up requests without waiting, even before the handshake. Receive the replies
    /// to one batch before sending the next.
    fn send(&self, requests: Vec<Request>) -> Result<()>;

    /// Waits for a reply to each request sent. The first request to fail ends its batch with
    /// [`Error::Refused`], and set-up can go on.
    fn receive(&self) -> Result<Vec<Reply>>;

    /// Sends requests and waits for their replies. Threads that call this at once take turns.
    fn ask(&self, requests: Vec<Request>) -> Result<Vec<Reply>>;

    /// Applies a batch, and wakes the threads that wait at the trampolines that it answers. It takes
    /// effect before any later call does, and still reaches forked children after the executor ends.
    fn write(&self, writes: &Writes) -> Result<()>;

    /// Readies the first `bytes` of the code arena, so that another thread's writes there are quicker.
    fn expect_code(&self, _bytes: usize) {}

    /// Copies out part of the counters arena.
    fn read_counters(&self, at: RemoteAddr, into: &mut [u8]) -> Result<()>;

    /// Takes an event if one is waiting, demands first. Locally this is a few loads.
    fn try_next(&self) -> Option<Event>;

    /// Waits for an event. Returns `None` when woken by [`Self::wake`].
    fn next(&self) -> Option<Event>;

    /// Makes one current or future call of [`Self::next`] return. Wakes add up, as a semaphore's do.
    fn wake(&self);

    /// Sends the executor a signal, unless it has ended.
    fn signal(&self, signal: i32) -> Result<()>;

    /// Waits for the executor to end.
    fn wait(&self) -> Result<Ending>;

    /// What the executor noted as it died by `signal`, if anything. Ask once it has ended.
    fn crash(&self, signal: i32) -> Option<CrashRecord>;

    /// Takes the controller's turn on a lane, once [`Request::Serve`] has been answered. One thread at a time may use
    /// a lane. The deadline matters only to a message so long that the executor must take it in parts.
    fn send_on(&self, lane: LaneId, message: &ToLane, deadline: Option<Instant>) -> Result<()>;

    /// Waits for the executor's turn on a lane, or gives [`Error::Ended`]. After [`Error::TimedOut`] the call is
    /// still running, and this may be called again.
    fn receive_on(&self, lane: LaneId, deadline: Option<Instant>) -> Result<FromLane>;

    /// Copies out of any memory that the executor can read, or gives [`Error::BadAddress`].
    fn read_memory(&self, at: RemoteAddr, into: &mut [u8]) -> Result<()>;

    /// Copies into any memory that the executor can write, or gives [`Error::BadAddress`] having written some or none.
    /// A sandbox comes into force first.
    fn write_memory(&self, at: RemoteAddr, bytes: &[u8]) -> Result<()>;

    /// Freezes a copy of a serving executor, whose main lane must be idle. Gives [`Error::Busy`] if it has another
    /// thread. While a checkpoint exists, the executor's end is not an [`Event::Ended`]. Loading a library discards all.
    fn checkpoint(&self) -> Result<CheckpointId> {
        Err(no_checkpoints())
    }

    /// Fails, with the reason, if a checkpoint has been lost.
    fn check_checkpoint(&self, _checkpoint: CheckpointId) -> Result<()> {
        Err(no_checkpoints())
    }

    /// Kills the executor if it lives, and puts a copy of the checkpoint in its place, with the same shared memory and
    /// no lane open but the main and control lanes. No other thread may use a lane meanwhile. The checkpoint stays.
    fn roll_back(&self, _checkpoint: CheckpointId) -> Result<()> {
        Err(no_checkpoints())
    }

    /// Ends a checkpoint's process, if it has one.
    fn discard_checkpoint(&self, _checkpoint: CheckpointId) {}
}

/// A frozen copy of an executor. Later ones have higher numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckpointId(pub u64);

fn no_checkpoints() -> Error {
    Error::Refused("only an executor on this machine can have checkpoints".into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Event {
    /// A thread is blocked until this trampoline is answered. It may be repeated, or already answered.
    Demand(TrampolineId),
    /// A thread went through a trampoline that was already answered, for the first time.
    Entered(TrampolineId),
    /// Code called `farjit.hot` with this token.
    Hot(RemoteAddr),
    /// The executor has ended. From then on `next` and `try_next` give this when nothing else waits.
    Ended,
}

/// Numbers trampolines densely from zero. One that arrives in an [`Event`] may be any number at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TrampolineId(pub u32);

impl TrampolineId {
    pub const GROUPS: usize = 32;

    /// Sleeping threads are woken by group, so that an answer seldom disturbs those that want another.
    pub fn group(self) -> usize {
        self.0 as usize % Self::GROUPS
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub status: ExitStatus,
    /// Whether forked processes that have not called `exec` outlived it, and so may yet want code.
    pub has_descendants: bool,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ExitStatus {
    /// With this status.
    Exited(u8),
    /// By this signal.
    Signalled(i32),
    /// Its supervisor killed it, for going beyond its sandbox or its limits.
    Stopped(Breach),
}

impl fmt::Display for ExitStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) => write!(f, "exited with status {status}"),
            Self::Signalled(signal) => write!(f, "was killed by signal {signal}"),
            Self::Stopped(breach) => breach.fmt(f),
        }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong between a controller and its executor.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum Error {
    /// The executor could not do as asked, such as load a library.
    #[error("{0}")]
    Refused(String),
    /// The executor has ended.
    #[error("the executor {0}")]
    Ended(ExitStatus),
    /// The executor cannot read or write there, and lives on.
    #[error("{size} bytes at {at:?} are misaligned, or are not memory of the executor that can be used so")]
    BadAddress {
        /// The first address asked for.
        at: RemoteAddr,
        /// How many bytes were asked for.
        size: u64,
    },
    /// A deadline has passed.
    #[error("the executor did not answer in time")]
    TimedOut,
    /// A call or a thread is in the way, for now.
    #[error("busy: {0}")]
    Busy(String),
    /// The link to another machine has failed.
    #[error("{0}")]
    Link(String),
    /// The two ends are different builds.
    #[error(
        "the peer speaks version {theirs} of farjit's protocol, and this program version {ours}; use matching builds"
    )]
    Version {
        /// This side's version of the protocol.
        ours: u32,
        /// The peer's.
        theirs: u32,
    },
    /// The peer has broken the protocol.
    #[error("bad message: {0}")]
    Malformed(String),
    /// The executor is lost, and how it ended is not known.
    #[error("the connection to the executor was lost")]
    Disconnected,
    /// A system call has failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What it was meant to do.
        action: String,
        /// What the system said.
        cause: String,
    },
}

impl Error {
    /// For `map_err`: describes a failed system call by what it was meant to do.
    pub fn system<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> Self {
        move |cause| Self::System { action: action.to_owned(), cause: cause.into().to_string() }
    }
}
