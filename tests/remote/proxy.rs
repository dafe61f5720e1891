//! A TCP proxy on loopback that delays what passes through it, or spoils it at a chosen byte.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    FromDialler,
    ToDialler,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm {
    /// Closes both connections.
    Cut,
    /// Passes nothing more either way, not even a close.
    Stall,
    /// Flips a bit, and goes on.
    Corrupt,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub harm: Harm,
    pub direction: Direction,
    /// How many bytes pass that way first.
    pub after: usize,
}

/// It serves one connection, which it holds until it is dropped.
pub struct Proxy {
    pub address: SocketAddr,
    state: Arc<State>,
    _held: mpsc::Sender<()>,
}

#[derive(Default)]
struct State {
    pieces: [Mutex<Vec<Range<usize>>>; 2],
    has_struck: AtomicBool,
}

impl Proxy {
    /// Connecting takes a round trip too, as it would on a network.
    pub fn start(target: SocketAddr, round_trip: Duration, fault: Option<Fault>) -> Self {
        assert!(target.ip().is_loopback());
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (held, dropped) = mpsc::channel();
        let proxy = Self { address: listener.local_addr().unwrap(), state: Arc::default(), _held: held };
        let state = proxy.state.clone();
        thread::spawn(move || {
            let (dialler, _) = listener.accept().unwrap();
            let target = TcpStream::connect(target).unwrap();
            thread::sleep(round_trip);
            let ways = [(Direction::FromDialler, &dialler, &target), (Direction::ToDialler, &target, &dialler)];
            thread::scope(|scope| {
                for (direction, from, to) in ways {
                    let (state, (queue, queued)) = (&state, mpsc::channel());
                    to.set_nodelay(true).unwrap();
                    scope.spawn(move || take_in(from, round_trip / 2, &queue));
                    scope.spawn(move || state.pass_on(queued, direction, fault, [to, from]));
                }
                _ = dropped.recv();
                close([&dialler, &target]);
            });
        });
        proxy
    }

    /// A fault in the middle of each piece that has passed, so far and either way.
    pub fn steps(&self, harm: Harm) -> Vec<Fault> {
        let steps = |direction| -> Vec<_> {
            let pieces = self.state.pieces[direction as usize].lock().unwrap();
            pieces.iter().map(|piece| Fault { harm, direction, after: piece.start.midpoint(piece.end) }).collect()
        };
        [Direction::FromDialler, Direction::ToDialler].map(steps).concat()
    }
}

/// Queues what arrives with the time at which it is due. The end is an empty piece.
fn take_in(mut from: &TcpStream, delay: Duration, queue: &mpsc::Sender<(Instant, Vec<u8>)>) {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let count = from.read(&mut buffer).unwrap_or(0);
        if queue.send((Instant::now() + delay, buffer[..count].into())).is_err() || count == 0 {
            return;
        }
    }
}

impl State {
    fn pass_on(
        &self,
        queued: mpsc::Receiver<(Instant, Vec<u8>)>,
        direction: Direction,
        fault: Option<Fault>,
        sockets @ [mut to, _]: [&TcpStream; 2],
    ) {
        let mut place = 0..0;
        for (due, mut piece) in queued {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            if self.has_struck.load(SeqCst) && fault.is_some_and(|fault| fault.harm != Harm::Corrupt) {
                continue;
            }
            if piece.is_empty() {
                _ = to.shutdown(Shutdown::Write);
                return;
            }
            place = place.end..place.end + piece.len();
            self.pieces[direction as usize].lock().unwrap().push(place.clone());
            let striking = fault.filter(|fault| fault.direction == direction && place.contains(&fault.after));
            match striking {
                Some(Fault { harm: Harm::Corrupt, after, .. }) => piece[after - place.start] ^= 0x10,
                Some(Fault { after, .. }) => piece.truncate(after - place.start),
                None => {}
            }
            self.has_struck.fetch_or(striking.is_some(), SeqCst);
            _ = to.write_all(&piece);
            if striking.is_some_and(|fault| fault.harm == Harm::Cut) {
                close(sockets);
            }
        }
    }
}

fn close(sockets: [&TcpStream; 2]) {
    sockets.into_iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
}
