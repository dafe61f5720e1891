//! Each end, against a peer that breaks the protocol.

use std::borrow::Cow;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use farjit_executor::Stream;
use farjit_protocol::{Error, Event, LaneId, Limits, MAX_FRAME, RemoteAddr, Sandbox, Supervisor, ToLane, TrampolineId};

use crate::channel::{self, Receiver, Sender};
use crate::messages::{Answer, Flow, FromAgent, Job, ModuleId, Progress, Question, Route, Start, ToAgent, Topic};
use crate::{DEFAULT_TIMEOUT, Link, RemoteLaunch, RemoteSupervisor, Terms, serve};

/// A link, and a bare channel to its other end.
fn pair<T>(timeout: Duration) -> (Link, Sender, Receiver<T>) {
    let (near, far) = UnixStream::pair().unwrap();
    let (sender, receiver) = channel::open(Link::over(far, DEFAULT_TIMEOUT), MAX_FRAME).unwrap();
    (Link::over(near, timeout), sender, receiver)
}

/// How the link ends for a controller whose agent sends only `messages`. Nobody reads the program's output.
fn controller_after<'a>(messages: impl IntoIterator<Item = FromAgent<'a>>) -> String {
    let (link, agent, _receiver) = pair::<ToAgent>(DEFAULT_TIMEOUT);
    let (_unread, output) = std::io::pipe().unwrap();
    let streams = [Stream::Null, std::os::fd::OwnedFd::from(output).into(), Stream::Null];
    let controller = RemoteSupervisor::launch(link, RemoteLaunch { streams, ..RemoteLaunch::default() }).unwrap();
    messages.into_iter().for_each(|message| agent.send(&message));
    controller.handshake().unwrap_err().to_string()
}

#[test]
fn a_controller_takes_nothing_that_it_has_no_room_for() {
    let data = |stream| FromAgent::Flow(Flow(stream, Progress::Data(vec![0; 1 << 16].into())));
    for message in [
        FromAgent::Answer(Topic::Requests, Ok(Answer::Replies(Vec::new()))),
        FromAgent::Upload(Cow::Owned(vec![0].into())),
        FromAgent::Event(Event::Ended),
    ] {
        assert!(controller_after([message]).contains("not asked for"));
    }
    let demands = (0..=1 << 20).map(|id| FromAgent::Event(Event::Demand(TrampolineId(id))));
    assert!(controller_after(demands).contains("too much"));
    assert!(controller_after([data(2)]).contains("stream 2 does not flow that way"));
    assert!(controller_after((0..32).map(|_| data(1))).contains("stream 1 overran its window"));
    assert!(controller_after([FromAgent::Upload(Cow::Owned(vec![0; 5 << 20].into()))]).contains("over the limit"));
}

#[test]
fn keep_alives_stand_in_for_neither_an_opening_nor_an_upload() {
    let (link, _client, _receiver) = pair::<ToAgent>(Duration::from_secs(1));
    assert!(RemoteSupervisor::hear(link).is_err_and(|error| error.to_string().contains("timed out")));

    let (link, client, _receiver) = pair::<ToAgent>(DEFAULT_TIMEOUT);
    let modules = vec![ModuleId { name: "m".into(), size: 1, hash: [0; 32] }];
    client.send(&FromAgent::Job(Job { modules, libraries: Vec::new(), entry: "main".into() }));
    let (server, job) = RemoteSupervisor::hear(link).unwrap();
    assert_eq!(server.fetch(&job, &[0], Instant::now() + Duration::from_millis(10)), Err(Error::TimedOut));
}

#[test]
fn an_agent_bounds_its_threads_and_buffers() {
    let (link, controller, mut receiver) = pair::<FromAgent>(DEFAULT_TIMEOUT);
    let agent = thread::spawn(|| serve(link, &Terms::default()));
    let (args, environment) = Default::default();
    let start = Start { args, environment, routes: [Route::Null; 3], sandbox: None, limits: Limits::default() };
    controller.send(&ToAgent::Start(Box::new(start)));
    controller.send(&ToAgent::Ask(Question::ReadMemory(RemoteAddr(0), 1 << 40)));
    let answer = std::iter::repeat_with(|| receiver.receive().unwrap()).find_map(|message| match message {
        FromAgent::Answer(_, answer) => Some(answer),
        _ => None,
    });
    assert!(matches!(answer, Some(Err(Error::Malformed(_)))));
    controller.send(&ToAgent::Ask(Question::Lane(LaneId(LaneId::OTHERS.end), ToLane::End)));
    assert!(matches!(agent.join().unwrap(), Err(Error::Malformed(_))));
}

#[test]
fn a_forced_sandbox_is_in_force_before_the_controller_can_write_memory() {
    let (near, far) = UnixStream::pair().unwrap();
    let terms = Terms { sandbox: Some(Sandbox::default()), ..Terms::default() };
    thread::spawn(move || serve(Link::over(far, DEFAULT_TIMEOUT), &terms));
    let launch = RemoteLaunch { streams: [const { Stream::Null }; 3], ..RemoteLaunch::default() };
    let controller = RemoteSupervisor::launch(Link::over(near, DEFAULT_TIMEOUT), launch).unwrap();
    let handshake = controller.handshake().unwrap();
    let filters = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", handshake.pid)).unwrap();
        status.lines().find_map(|line| line.strip_prefix("Seccomp_filters:\t")?.parse::<u32>().ok()).unwrap()
    };
    let before = filters();
    controller.write_memory(handshake.arenas.zero.start, b"data").unwrap();
    assert_eq!(filters(), before + 1);
}
