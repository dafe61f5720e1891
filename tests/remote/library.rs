//! `Jit` with its executor on another machine.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use farjit::remote::{DEFAULT_TIMEOUT, Identity, Link, RemoteLaunch, RemoteSupervisor, Role};
use farjit::{ExitStatus, Jit, RemoteAddr, Stream};

use crate::machine::Machine;

trials![
    calls_and_callbacks_nest,
    threads_call_at_once_and_the_programs_own_call_back,
    memory_is_read_and_written,
    modules_come_and_go,
    output_is_captured_and_flushed_at_the_end,
    a_crash_a_timeout_and_a_lost_link_are_errors,
];

fn connect(machine: &Machine, output: Stream) -> Jit {
    let identity = Identity::load(machine.identity("controller")).unwrap();
    let link = Link::connect(&machine.address.parse().unwrap(), Some(&identity), Role::Executor, DEFAULT_TIMEOUT);
    let launch = RemoteLaunch { streams: [Stream::Null, output, Stream::Null], ..RemoteLaunch::default() };
    Jit::builder().executor(Arc::new(RemoteSupervisor::launch(link.unwrap(), launch).unwrap())).build().unwrap()
}

/// Dropping the `Jit` must leave no process.
fn with_jit(test: impl FnOnce(&Jit)) {
    let machine = Machine::listening("");
    test(&connect(&machine, Stream::Null));
    machine.falls_idle();
}

fn calls_and_callbacks_nest() {
    with_jit(|jit| {
        let host = |jit: &Jit, depth: i32, x: f64| match depth {
            0 => Ok(x),
            _ => jit.function::<(i32, f64), f64>("double")?.call((depth - 1, x)),
        };
        jit.define_host("host", host).unwrap();
        let ir = "declare double @host(i32, double)
            define double @double(i32 %depth, double %x) {
              %twice = fadd double %x, %x
              %result = call double @host(i32 %depth, double %twice)
              ret double %result
            }";
        jit.add_ir("double.ll", ir).unwrap();
        assert_eq!(jit.function::<(i32, f64), f64>("double").unwrap().call((9, 1.5)).unwrap(), 1536.0);
    });
}

fn threads_call_at_once_and_the_programs_own_call_back() {
    const THREADS: u64 = 6;
    with_jit(|jit| {
        let all_inside = Barrier::new(THREADS as usize);
        let meet = move |number: u64| {
            all_inside.wait();
            number + 100
        };
        jit.define_host("meet", meet).unwrap();
        let ir = "declare i64 @meet(i64)
            declare i32 @pthread_create(ptr, ptr, ptr, i64)
            declare i32 @pthread_join(i64, ptr)
            define i64 @meet_on_a_thread(i64 %number) {
              %slot = alloca i64
              call i32 @pthread_create(ptr %slot, ptr null, ptr @meet, i64 %number)
              %thread = load i64, ptr %slot
              call i32 @pthread_join(i64 %thread, ptr %slot)
              %result = load i64, ptr %slot
              ret i64 %result
            }";
        jit.add_ir("meet.ll", ir).unwrap();
        thread::scope(|scope| {
            for number in 0..THREADS {
                let function = jit.function::<u64, u64>(["meet", "meet_on_a_thread"][number as usize % 2]).unwrap();
                scope.spawn(move || assert_eq!(function.call(number).unwrap(), number + 100));
            }
        });
    });
}

fn memory_is_read_and_written() {
    with_jit(|jit| {
        let text: Vec<_> = (0..5_000_000u32).map(|index| (index % 251 + 1) as u8).chain([0]).collect();
        let at = jit.allocate_copy(&text).unwrap();
        assert_eq!(jit.function::<RemoteAddr, u64>("strlen").unwrap().call(at).unwrap(), 5_000_000);
        let mut copy = vec![1; text.len()];
        jit.read_bytes(at, &mut copy).unwrap();
        assert!(copy == text);
        assert!(jit.read_bytes(RemoteAddr(8), &mut copy).is_err() && jit.write_bytes(RemoteAddr(!0), &text).is_err());
        jit.free(at).unwrap();
    });
}

fn modules_come_and_go() {
    with_jit(|jit| {
        for round in 0..20 {
            let ir = format!("@n = global i32 {round}\ndefine i32 @f() {{\n%n = load i32, ptr @n\nret i32 %n\n}}");
            let module = jit.add_ir("round.ll", ir).unwrap();
            assert_eq!(jit.function::<(), i32>("f").unwrap().call(()).unwrap(), round);
            jit.remove(&module).unwrap();
        }
    });
}

fn output_is_captured_and_flushed_at_the_end() {
    let (machine, (mut reader, writer)) = (Machine::listening(""), io::pipe().unwrap());
    let jit = connect(&machine, OwnedFd::from(writer).into());
    // The daemon holds the stream open.
    let command = jit.allocate_copy(b"echo first; sleep 600 &\0").unwrap();
    assert_eq!(jit.function::<RemoteAddr, i32>("system").unwrap().call(command).unwrap(), 0);
    jit.function::<i32, i32>("putchar").unwrap().call(b'\n'.into()).unwrap();
    drop(jit);
    let mut printed = String::new();
    reader.read_to_string(&mut printed).unwrap();
    assert_eq!(printed, "first\n\n");
    machine.falls_idle();
}

fn a_crash_a_timeout_and_a_lost_link_are_errors() {
    with_jit(|jit| {
        let error = jit.function::<(), ()>("abort").unwrap().call(()).unwrap_err();
        assert_eq!(error.exit_status(), Some(ExitStatus::Signalled(libc::SIGABRT)));
    });
    with_jit(|jit| {
        let pause = jit.function::<(), i32>("pause").unwrap();
        assert!(pause.call_within((), Duration::from_millis(50)).unwrap_err().to_string().contains("time"));
    });
    let machine = Machine::listening("");
    let jit = connect(&machine, Stream::Null);
    let pause = jit.function::<(), i32>("pause").unwrap();
    let call = thread::spawn(move || pause.call(()).unwrap_err().to_string());
    drop(machine);
    assert_eq!(call.join().unwrap(), "the connection to the executor was lost");
}
