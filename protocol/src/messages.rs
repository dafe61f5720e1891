//! The calls of [`crate::Supervisor`] and their results, as frames on a socket.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::{Ending, Error, Event, Handshake, RemoteAddr, Reply, Request, Result, Writes};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ToSupervisor<'a> {
    Requests(Vec<Request>),
    Write(Cow<'a, Writes>),
    ReadCounters { at: RemoteAddr, size: u64 },
    Signal(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FromSupervisor {
    Handshake(Result<Handshake>),
    Replies(Result<Vec<Reply>>),
    Counters(Result<ByteBuf>),
    Event(Event),
    Ended(Result<Ending>),
    /// A write or signal failed, or a frame was bad. The supervisor serves no more.
    Failed(Error),
}
