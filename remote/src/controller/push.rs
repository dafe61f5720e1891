//! The controller's part in a push: it says what to start, and stands at the far end of the program's streams.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use farjit_executor::{Stream, exit_as};
use farjit_protocol::{Error, ExitStatus, Limits, Result, Sandbox};
use nix::sys::stat::fstat;

use super::RemoteSupervisor;
use crate::messages::{MAX_FROM_AGENT, Route, Start, ToAgent};
use crate::signals::Caught;
use crate::streams::{End, Streams};
use crate::{Link, channel, lock};

/// How to start an executor on another machine.
#[derive(Clone, Debug, Default)]
pub struct RemoteLaunch {
    /// The program's whole `argv`, starting with its name.
    pub args: Vec<OsString>,
    /// Variables to add to the agent's own. None of this process's travel otherwise.
    pub environment: Vec<(OsString, OsString)>,
    /// What the program's standard input, output and error are forwarded from and to. Input is read ahead.
    pub streams: [Stream; 3],
    /// Its paths are those of the other machine.
    pub sandbox: Option<Sandbox>,
    /// The agent's own limits apply as well.
    pub limits: Limits,
    /// Passes on the signals that would end this process, for as long as the program runs. This blocks them in the
    /// calling thread, so it suits a command with one executor, which it launches before any other thread.
    pub relay_signals: bool,
}

impl RemoteSupervisor {
    /// Has the agent at the other end of `link` start an executor, without waiting for it. If it will not, the
    /// handshake says why.
    pub fn launch(link: Link, launch: RemoteLaunch) -> Result<Self> {
        let RemoteLaunch { args, environment, streams, sandbox, limits, relay_signals } = launch;
        let caught = relay_signals.then(Caught::block).transpose()?;
        let (ends, routes) = open(streams).map_err(Error::system("forward the standard streams"))?;
        let (sender, receiver) = channel::open(link, MAX_FROM_AGENT)?;
        sender.send(&ToAgent::Start(Box::new(Start { args, environment, routes, sandbox, limits })));
        let flows = sender.clone();
        let streams = Streams::start(ends, move |flow| flows.send(&ToAgent::Flow(flow)))?;
        let supervisor = Self::start(sender, receiver, streams)?;
        if let Some(caught) = caught {
            let (inbox, sender) = (Arc::clone(&supervisor.0.inbox), supervisor.0.sender.clone());
            caught.forward(move |signal, from_terminal| {
                if inbox.handshake.get().is_none() || lock(&inbox.held).is_over() {
                    exit_as(ExitStatus::Signalled(signal));
                }
                sender.send(&if from_terminal { ToAgent::SignalGroup(signal) } else { ToAgent::Signal(signal) });
            })?;
        }
        Ok(supervisor)
    }

    /// Waits until the program and its descendants have closed their output, and all of it has been written here.
    pub fn finish_output(&self) -> Result<()> {
        if self.0.inbox.streams.finish() {
            return Ok(());
        }
        Err(lock(&self.0.inbox.held).failure.clone().unwrap_or(Error::Disconnected))
    }
}

fn open([input, output, error]: [Stream; 3]) -> io::Result<([End; 3], [Route; 3])> {
    let input = descriptor(input, io::stdin().as_fd())?;
    let (output, error) = (descriptor(output, io::stdout().as_fd())?, descriptor(error, io::stderr().as_fd())?);
    let identify = |file: &Option<OwnedFd>| fstat(file.as_ref()?).ok().map(|file| (file.st_dev, file.st_ino));
    let is_merged = identify(&output).is_some_and(|output| Some(output) == identify(&error));
    let mut routes = [&input, &output, &error].map(|file| if file.is_some() { Route::Forwarded } else { Route::Null });
    if is_merged {
        routes[2] = Route::WithOutput;
    }
    let sink = |file: Option<_>| file.map_or(End::Absent, End::Sink);
    Ok(([input.map_or(End::Absent, End::Source), sink(output), sink(error.filter(|_| !is_merged))], routes))
}

fn descriptor(stream: Stream, inherited: BorrowedFd<'_>) -> io::Result<Option<OwnedFd>> {
    match stream {
        Stream::Inherit => inherited.try_clone_to_owned().map(Some),
        Stream::Null => Ok(None),
        Stream::Descriptor(descriptor) => descriptor.try_clone().map(Some),
    }
}
