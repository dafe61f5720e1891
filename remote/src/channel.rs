//! Messages over a link, with keep-alives between them and a reason at the end.
//!
//! A thread of its own writes whatever has been queued, so a sender seldom waits and a burst shares its packets.

use std::marker::PhantomData;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use farjit_protocol::{Error, Result, decode, read_greeting, write_frame, write_greeting};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Link, lock, spawn};

const KEEP_ALIVE: Duration = Duration::from_millis(500);
/// Senders wait while this much is queued.
const MAX_QUEUED: usize = 1 << 20;
/// Messages that may wait for company do so only while more keep coming at least this often.
const LULL: Duration = Duration::from_millis(1);
const GREETING_SIZE: usize = 8;

#[derive(Serialize, Deserialize)]
enum Frame<T> {
    KeepAlive,
    /// The last frame of a side that gives up.
    Failed(Error),
    Message(T),
}

/// Greets the peer without waiting for it. Frames from it may have up to `limit` bytes.
pub(crate) fn open<T>(link: Link, limit: usize) -> Result<(Sender, Receiver<T>)> {
    let mut queue = Queue::default();
    write_greeting(&mut queue.bytes)?;
    let (filled, drained) = Default::default();
    let shared = Arc::new(Shared { link, queue: Mutex::new(queue), filled, drained });
    let writer = Arc::clone(&shared);
    spawn(move || writer.write_to_the_end())?;
    let (scratch, plain) = Default::default();
    let receiver =
        Receiver { shared: shared.clone(), scratch, plain, used: 0, limit, greeted: false, kind: PhantomData };
    Ok((Sender(shared), receiver))
}

impl Link {
    /// Turns the peer away with an error that its user sees, such as [`Error::Busy`].
    pub fn refuse(self, error: Error) {
        let mut bytes = Vec::new();
        _ = write_greeting(&mut bytes)
            .and_then(|()| write_frame(&mut bytes, &Frame::<()>::Failed(error)))
            .and_then(|()| self.send(&bytes));
        self.finish();
    }
}

struct Shared {
    link: Link,
    queue: Mutex<Queue>,
    filled: Condvar,
    drained: Condvar,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    /// When those must leave.
    due: Option<Instant>,
    /// Nothing more may be queued.
    closed: bool,
    /// Nothing more will be written.
    done: bool,
    /// Why this side gave up, if it did.
    failure: Option<Error>,
}

impl Shared {
    fn write_to_the_end(&self) {
        let mut batch = Vec::new();
        let written = loop {
            let mut queue = self.wait_for_batch();
            queue.due = None;
            batch.clear();
            std::mem::swap(&mut batch, &mut queue.bytes);
            let is_last = queue.closed;
            drop(queue);
            if batch.len() >= MAX_QUEUED {
                self.drained.notify_all();
            } else if batch.is_empty() && !is_last {
                _ = write_frame(&mut batch, &Frame::<()>::KeepAlive);
            }
            let written = self.link.send(&batch);
            if is_last || written.is_err() {
                break written;
            }
        };
        let mut queue = lock(&self.queue);
        // A peer that has gone may have said why, which is for the receiver to find.
        let failure = queue.failure.take().or(written.err().filter(|error| *error != Error::Disconnected));
        *queue = Queue { closed: true, done: true, failure, ..Queue::default() };
        drop(queue);
        self.drained.notify_all();
        self.link.finish();
    }

    /// The batch is empty if it is time for a keep-alive.
    fn wait_for_batch(&self) -> MutexGuard<'_, Queue> {
        let is_idle = |queue: &mut Queue| queue.bytes.is_empty() && !queue.closed;
        let woken = self.filled.wait_timeout_while(lock(&self.queue), KEEP_ALIVE, is_idle);
        let (mut queue, mut length) = (woken.unwrap_or_else(PoisonError::into_inner).0, 0);
        while let Some(left) = queue.due.and_then(|due| due.checked_duration_since(Instant::now()))
            && (length + 1..MAX_QUEUED).contains(&queue.bytes.len())
            && !queue.closed
        {
            length = queue.bytes.len();
            queue = self.filled.wait_timeout(queue, left.min(LULL)).unwrap_or_else(PoisonError::into_inner).0;
        }
        queue
    }

    /// Brings the batch's departure forward, if need be.
    fn leave_within(&self, mut queue: MutexGuard<'_, Queue>, patience: Duration) {
        let due = Instant::now() + patience;
        if !queue.bytes.is_empty() && queue.due.is_none_or(|other| due < other) {
            let must_wake = queue.due.replace(due).is_none() || patience < LULL;
            drop(queue);
            if must_wake {
                self.filled.notify_one();
            }
        }
    }

    fn close(&self, reason: Option<&Error>) {
        let mut queue = lock(&self.queue);
        if let (false, Some(reason)) = (queue.closed, reason) {
            _ = write_frame(&mut queue.bytes, &Frame::<()>::Failed(reason.clone()));
            queue.failure = Some(reason.clone());
        }
        queue.closed = true;
        self.filled.notify_one();
        self.drained.notify_all();
    }

    fn wait_until_written(&self) {
        drop(self.drained.wait_while(lock(&self.queue), |queue| !queue.done));
    }
}

#[derive(Clone)]
pub(crate) struct Sender(Arc<Shared>);

impl Sender {
    /// A message too large to send closes the channel. Once that is closed, messages are dropped, and the receiver
    /// learns why.
    pub fn send(&self, message: &impl Serialize) {
        self.send_within(Duration::ZERO, message);
    }

    /// Lets what has been queued wait no longer than this.
    pub fn hurry(&self, patience: Duration) {
        self.0.leave_within(lock(&self.0.queue), patience);
    }

    /// Sends a message that may wait this long for company.
    pub fn send_within(&self, patience: Duration, message: &impl Serialize) {
        let is_full = |queue: &mut Queue| queue.bytes.len() >= MAX_QUEUED && !queue.closed;
        let mut queue = self.0.drained.wait_while(lock(&self.0.queue), is_full).unwrap_or_else(PoisonError::into_inner);
        if queue.closed {
            return;
        }
        match write_frame(&mut queue.bytes, &Frame::Message(message)) {
            Ok(()) => self.0.leave_within(queue, patience),
            Err(error) => {
                drop(queue);
                self.close(Some(&error));
            }
        }
    }

    /// Ends the conversation after what has been queued. Both sides' receivers then give `reason`.
    pub fn close(&self, reason: Option<&Error>) {
        self.0.close(reason);
    }

    /// After [`Self::close`], waits until everything has been written or cannot be.
    pub fn flush(&self) {
        self.0.wait_until_written();
    }

    /// Writes what has been queued, and then ends the link without waiting for the peer.
    pub fn hang_up(&self) {
        self.close(None);
        self.flush();
        self.0.link.hang_up();
    }
}

/// Dropping it closes the channel.
pub(crate) struct Receiver<T> {
    shared: Arc<Shared>,
    scratch: Vec<u8>,
    plain: Vec<u8>,
    /// How much of `plain` has been decoded.
    used: usize,
    limit: usize,
    greeted: bool,
    kind: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned> Receiver<T> {
    /// After an error the link is down.
    pub fn receive(&mut self) -> Result<T> {
        self.receive_by(None)
    }

    /// The first message, which keep-alives cannot put off.
    pub fn receive_opening(&mut self) -> Result<T> {
        self.receive_by(Instant::now().checked_add(self.shared.link.timeout()))
    }

    fn receive_by(&mut self, deadline: Option<Instant>) -> Result<T> {
        let error = loop {
            match self.next_frame() {
                Ok(Frame::KeepAlive) if deadline.is_some_and(|deadline| deadline < Instant::now()) => {
                    break Error::Link("the connection timed out: the peer has not said what it wants".into());
                }
                Ok(Frame::KeepAlive) => {}
                Ok(Frame::Message(message)) => return Ok(message),
                Ok(Frame::Failed(error)) => break error,
                // The greeting must get out, so that the peer too can name both versions.
                Err(error @ (Error::Malformed(_) | Error::Version { .. })) => {
                    self.shared.close(Some(&error));
                    self.shared.wait_until_written();
                    break error;
                }
                Err(error) => break error,
            }
        };
        self.shared.close(None);
        let failure = lock(&self.shared.queue).failure.take();
        self.shared.link.hang_up();
        Err(failure.unwrap_or(error))
    }

    fn next_frame(&mut self) -> Result<Frame<T>> {
        if !self.greeted {
            read_greeting(&mut self.take(GREETING_SIZE)?)?;
            self.greeted = true;
        }
        let length = self.take(4)?.first_chunk().map_or(0, |word| u32::from_le_bytes(*word)) as usize;
        if length > self.limit {
            return Err(Error::Malformed(format!("a frame of {length} bytes is over the limit of {}", self.limit)));
        }
        decode(self.take(length)?)
    }

    fn take(&mut self, count: usize) -> Result<&[u8]> {
        while self.plain.len() - self.used < count {
            self.plain.drain(..std::mem::take(&mut self.used));
            self.shared.link.receive(&mut self.scratch, &mut self.plain)?;
        }
        self.used += count;
        Ok(&self.plain[self.used - count..self.used])
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.shared.close(None);
    }
}
