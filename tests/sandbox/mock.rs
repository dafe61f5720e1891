//! A mock executor that lies, floods, repeats itself, falls silent and scribbles. The controller may only give errors.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use farjit::{Input, Jit, Launch, Options, RemoteAddr, Stream, Supervisor, Tier};
use farjit_executor::LocalSupervisor;
use farjit_protocol::{
    Error, Handshake, Limits, MAX_FRAME, Reply, Request, Result, ThreadLocal, read_frame, write_frame, write_greeting,
};
use fastrand::Rng;

use crate::support::{Folder, alone, bitcode, own_status, rounds};

/// It has something for each kind of request, and functions to be demanded and reported hot.
const PROGRAM: &str = r#"
    int puts(const char *);
    extern __thread int borrowed;
    __thread int own = 1;
    char huge[1l << 32], *pointer = huge;
    __attribute__((noinline)) int count(int n) { while (n--) puts("line"); return own + borrowed; }
    __attribute__((noinline)) int twice(int n) { return count(n) + count(n); }
    int main(int n) { return twice(n); }
"#;

struct Mock {
    random: Rng,
    socket: UnixStream,
    /// Every frame so far.
    sent: Vec<Vec<u8>>,
}

impl Mock {
    fn play(mut self, mut handshake: Handshake) -> Result<()> {
        write_greeting(&mut self.socket)?;
        if self.random.bool() {
            self.falsify(&mut handshake);
        }
        self.send(&Result::<_>::Ok(handshake))?;
        loop {
            let requests: Vec<Request> = read_frame(&mut self.socket)?;
            let replies: Vec<_> = requests.iter().map(|request| self.reply(request)).collect();
            self.send(&Result::<_>::Ok(replies))?;
        }
    }

    /// Numbers at the edges find the most.
    fn number(&mut self) -> u64 {
        (1u64 << self.random.u32(..64)).wrapping_mul(self.random.u64(..3)).wrapping_sub(self.random.u64(..3))
    }

    fn falsify(&mut self, Handshake { target, arenas, tls, lazy_calls, .. }: &mut Handshake) {
        let (answers, entered) = (&mut lazy_calls.answers, &mut lazy_calls.entered);
        let regions = [&mut arenas.code, &mut arenas.read_only, &mut arenas.data, &mut arenas.zero];
        let regions = regions.into_iter().chain([&mut arenas.counters, &mut arenas.unwind_table, answers, entered]);
        let mut offset = tls.thread_pointer_offset as u64;
        let others = [&mut target.page_size, &mut tls.size, &mut tls.align, &mut tls.module_offset, &mut offset];
        for field in regions.flat_map(|region| [&mut region.start.0, &mut region.size]).chain(others) {
            if self.random.u8(..12) == 0 {
                *field = self.number();
            }
        }
        tls.thread_pointer_offset = offset as i64;
    }

    fn reply(&mut self, request: &Request) -> Reply {
        match request {
            _ if self.random.u8(..20) == 0 => Reply::Addresses(vec![None; self.random.usize(..4)]),
            Request::LookUp(names) => Reply::Addresses(names.iter().map(|_| Some(RemoteAddr(self.number()))).collect()),
            Request::LookUpThreadLocals(names) => {
                let invent = |_| {
                    let thread_pointer_offset = self.random.bool().then(|| self.number() as i64);
                    Some(ThreadLocal { module: self.number(), module_offset: self.number(), thread_pointer_offset })
                };
                Reply::ThreadLocals(names.iter().map(invent).collect())
            }
            Request::Reserve { .. } => Reply::Reserved(RemoteAddr(self.number())),
            _ => Reply::Done,
        }
    }

    fn send(&mut self, message: &impl serde::Serialize) -> Result<()> {
        let mut frame = Vec::new();
        write_frame(&mut frame, message)?;
        self.sent.push(frame.clone());
        let at = self.random.usize(..frame.len());
        match self.random.u8(..32) {
            0 => frame.clear(),
            1 => frame.truncate(at),
            2 => frame[at] = self.random.u8(..),
            3 => self.random.fill(&mut frame[4..]),
            4 => frame = self.random.choice(&self.sent).unwrap().clone(),
            5 => frame.extend(self.sent.concat()),
            6 => return self.flood(),
            7 => return Err(Error::Disconnected),
            _ => {}
        }
        self.socket.write_all(&frame).map_err(|_| Error::Disconnected)
    }

    /// The longest frame that there can be, as a list of addresses that would each decode to sixteen bytes.
    fn flood(&mut self) -> Result<()> {
        let (length, count) = ((MAX_FRAME as u32).to_le_bytes(), (MAX_FRAME as u32 - 8).to_le_bytes());
        let mut sent = self.socket.write_all(&[&length[..], &[0, 1, 1, 252], &count].concat());
        while sent.is_ok() {
            sent = self.socket.write_all(&[0; 1 << 16]);
        }
        Err(Error::Disconnected)
    }
}

#[test]
fn a_hostile_executor_causes_only_errors() {
    alone(|| {
        let (folder, program) = (Folder::new(), Input::new("program.bc", bitcode("c", PROGRAM)));
        let source = concat!(include_str!("programs/scribble.h"), include_str!("programs/mock.c"));
        let executable = folder.program("mock", source);
        let handshake = LocalSupervisor::spawn(Launch::default()).unwrap().handshake().unwrap().clone();
        let (mut started, before) = (0, own_status("VmHWM:"));
        for seed in 0..rounds(80) {
            println!("seed {seed}");
            let (socket, theirs) = UnixStream::pair().unwrap();
            let stream = Stream::from(OwnedFd::from(theirs));
            // A program's life is cut short, since the mock would never end it. A service has only to answer.
            let (is_program, brief) = (seed % 2 == 0, Some(Duration::from_millis(50)));
            let launch = Launch {
                args: vec!["mock".into(), seed.to_string().into()],
                executable: Some(executable.clone().into()),
                streams: [stream.clone(), stream, Stream::Inherit],
                limits: Limits { time: brief.filter(|_| is_program), reply: brief, ..Limits::default() },
                ..Launch::default()
            };
            let (mock, handshake) =
                (Mock { random: Rng::with_seed(seed), socket, sent: Vec::new() }, handshake.clone());
            let player = thread::spawn(|| mock.play(handshake));
            let options = Options { untrusted: true, tier: Tier::Stress, ..Options::default() };
            let builder = Jit::builder().options(options).launch(launch);
            started += u32::from(if is_program {
                builder.run(std::slice::from_ref(&program), &[], "main").is_ok()
            } else {
                builder.build().and_then(|jit| jit.add(program.clone()).and_then(|_| jit.lookup("main"))).is_ok()
            });
            _ = player.join().unwrap();
        }
        let growth = own_status("VmHWM:") - before;
        println!("{started} got through set-up; the peak grew by {growth} KiB");
        assert!(growth < 100 << 10);
    });
}
