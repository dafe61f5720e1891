//! Both ends of a socket between a controller and a supervisor.
//!
//! Writes and signals are not acknowledged, so they cost no round trip. If one fails, the supervisor
//! says so and gives up, and the controller's later calls return that error.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::BufReader;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

use farjit_protocol::{
    Ending, Error, Event, FromSupervisor, Handshake, RemoteAddr, Reply, Request, Result, Supervisor, ToSupervisor,
    Writes, read_frame, read_greeting, write_frame, write_greeting,
};

use super::lock;
use crate::layout;

/// More events than any program causes before its controller takes one.
const MAX_QUEUED_EVENTS: usize = 1 << 22;

/// Serves a [`SocketSupervisor`] at the other end of `socket` until it goes, and then kills the executor.
pub fn serve(supervisor: &impl Supervisor, socket: UnixStream) -> Result<()> {
    let writer = Mutex::new(&socket);
    // If the controller has gone, the reading side finds that out, after the last of its writes.
    let tell = |message: FromSupervisor| _ = write_frame(&mut *lock(&writer), &message);
    let mut reader = BufReader::new(&socket);
    write_greeting(&mut &socket)?;
    read_greeting(&mut reader)?;
    tell(FromSupervisor::Handshake(supervisor.handshake().cloned()));

    thread::scope(|scope| {
        scope.spawn(|| {
            loop {
                match supervisor.next() {
                    Some(Event::Ended) => return tell(FromSupervisor::Ended(supervisor.wait())),
                    Some(event) => tell(FromSupervisor::Event(event)),
                    None => {}
                }
            }
        });
        // A library's constructor may call the program, so writes must flow while a reply is awaited.
        let (batches, pending) = mpsc::sync_channel(1);
        scope
            .spawn(|| pending.into_iter().for_each(|requests| tell(FromSupervisor::Replies(supervisor.ask(requests)))));
        let serve_one = |message| match message {
            ToSupervisor::Requests(requests) => batches
                .try_send(requests)
                .map_err(|_| Error::Malformed("set-up requests came before earlier ones were answered".into())),
            ToSupervisor::Write(writes) => supervisor.write(&writes),
            ToSupervisor::Signal(signal) => supervisor.signal(signal),
            ToSupervisor::ReadCounters { at, size } => {
                tell(FromSupervisor::Counters(read_counters(supervisor, at, size).map(Into::into)));
                Ok(())
            }
        };
        let error = loop {
            if let Err(error) = read_frame(&mut reader).and_then(serve_one) {
                break error;
            }
        };
        tell(FromSupervisor::Failed(error.clone()));
        _ = supervisor.signal(libc::SIGKILL);
        if error == Error::Disconnected { Ok(()) } else { Err(error) }
    })
}

fn read_counters(supervisor: &impl Supervisor, at: RemoteAddr, size: u64) -> Result<Vec<u8>> {
    if size > layout::COUNTERS.len() as u64 {
        return Err(Error::BadAddress { at, size });
    }
    let mut bytes = vec![0; size as usize];
    supervisor.read_counters(at, &mut bytes)?;
    Ok(bytes)
}

/// The controller's end of a socket that leads to [`serve`].
pub struct SocketSupervisor {
    socket: UnixStream,
    writing: Mutex<()>,
    reading_counters: Mutex<()>,
    received: Arc<Received>,
    reader: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Received {
    handshake: OnceLock<Result<Handshake>>,
    queues: Mutex<Queues>,
    changed: Condvar,
}

#[derive(Default)]
struct Queues {
    demands: VecDeque<Event>,
    notices: VecDeque<Event>,
    wakes: u64,
    replies: Option<Result<Vec<Reply>>>,
    counters: Option<Result<Vec<u8>>>,
    ending: Option<Result<Ending>>,
    failure: Option<Error>,
}

impl Queues {
    fn take_event(&mut self) -> Option<Event> {
        let ended = self.ending.is_some() || self.failure.is_some();
        self.demands.pop_front().or_else(|| self.notices.pop_front()).or(ended.then_some(Event::Ended))
    }
}

impl Received {
    fn fill(&self, socket: UnixStream) {
        let mut reader = BufReader::new(socket);
        let mut outcome = read_greeting(&mut reader);
        let error = loop {
            match outcome {
                Ok(()) => outcome = read_frame(&mut reader).and_then(|message| self.accept(message)),
                Err(error) => break error,
            }
            self.changed.notify_all();
        };
        _ = self.handshake.set(Err(error.clone()));
        lock(&self.queues).failure = Some(error);
        self.changed.notify_all();
    }

    fn accept(&self, message: FromSupervisor) -> Result<()> {
        let mut queues = lock(&self.queues);
        match message {
            FromSupervisor::Handshake(handshake) => _ = self.handshake.set(handshake),
            FromSupervisor::Replies(replies) => queues.replies = Some(replies),
            FromSupervisor::Counters(bytes) => queues.counters = Some(bytes.map(|bytes| bytes.into_vec())),
            FromSupervisor::Event(_) if queues.demands.len() + queues.notices.len() >= MAX_QUEUED_EVENTS => {
                return Err(Error::Malformed("the executor sent too many events".into()));
            }
            FromSupervisor::Event(event @ Event::Demand(_)) => queues.demands.push_back(event),
            FromSupervisor::Event(event) => queues.notices.push_back(event),
            FromSupervisor::Ended(ending) => queues.ending = Some(ending),
            FromSupervisor::Failed(error) => return Err(error),
        }
        Ok(())
    }

    /// Waits until `take` finds something, or the connection fails.
    fn wait_for<T>(&self, mut take: impl FnMut(&mut Queues) -> Option<Result<T>>) -> Result<T> {
        let mut queues = lock(&self.queues);
        loop {
            if let Some(outcome) = take(&mut queues).or_else(|| queues.failure.clone().map(Err)) {
                return outcome;
            }
            queues = self.changed.wait(queues).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl SocketSupervisor {
    /// Greets the peer without waiting for it.
    pub fn connect(socket: UnixStream) -> Result<Self> {
        write_greeting(&mut &socket)?;
        let received = Arc::new(Received::default());
        let filled = Arc::clone(&received);
        let reader = socket
            .try_clone()
            .and_then(|socket| thread::Builder::new().spawn(move || filled.fill(socket)))
            .map_err(Error::system("start reading from the supervisor"))?;
        Ok(Self { socket, writing: Mutex::new(()), reading_counters: Mutex::new(()), received, reader: Some(reader) })
    }

    fn tell(&self, message: &ToSupervisor) -> Result<()> {
        if let Some(failure) = &lock(&self.received.queues).failure {
            return Err(failure.clone());
        }
        let _writing = lock(&self.writing);
        match write_frame(&mut &self.socket, message) {
            // The peer may have said why it left.
            Err(Error::Disconnected) => self.received.wait_for(|_| None),
            outcome => outcome,
        }
    }
}

impl Supervisor for SocketSupervisor {
    fn handshake(&self) -> Result<&Handshake> {
        self.received.handshake.wait().as_ref().map_err(Error::clone)
    }

    fn send(&self, requests: Vec<Request>) -> Result<()> {
        self.tell(&ToSupervisor::Requests(requests))
    }

    fn receive(&self) -> Result<Vec<Reply>> {
        self.received.wait_for(|queues| queues.replies.take())
    }

    fn write(&self, writes: &Writes) -> Result<()> {
        self.tell(&ToSupervisor::Write(Cow::Borrowed(writes)))
    }

    fn read_counters(&self, at: RemoteAddr, into: &mut [u8]) -> Result<()> {
        let _reading = lock(&self.reading_counters);
        self.tell(&ToSupervisor::ReadCounters { at, size: into.len() as u64 })?;
        let bytes = self.received.wait_for(|queues| queues.counters.take())?;
        if bytes.len() != into.len() {
            return Err(Error::Malformed("the counters read are not the size asked for".into()));
        }
        into.copy_from_slice(&bytes);
        Ok(())
    }

    fn try_next(&self) -> Option<Event> {
        lock(&self.received.queues).take_event()
    }

    fn next(&self) -> Option<Event> {
        let event_or_wake = |queues: &mut Queues| {
            let event = queues.take_event();
            if event.is_none() {
                queues.wakes = queues.wakes.checked_sub(1)?;
            }
            Some(Ok(event))
        };
        self.received.wait_for(event_or_wake).unwrap_or(Some(Event::Ended))
    }

    fn wake(&self) {
        lock(&self.received.queues).wakes += 1;
        self.received.changed.notify_all();
    }

    fn signal(&self, signal: i32) -> Result<()> {
        self.tell(&ToSupervisor::Signal(signal))
    }

    fn wait(&self) -> Result<Ending> {
        self.received.wait_for(|queues| queues.ending.clone())
    }
}

impl Drop for SocketSupervisor {
    fn drop(&mut self) {
        _ = self.socket.shutdown(Shutdown::Both);
        _ = self.reader.take().map(JoinHandle::join);
    }
}
