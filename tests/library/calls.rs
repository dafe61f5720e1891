//! Typed calls, host functions, memory and async forms.

use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::time::Duration;
use std::{fs, thread};

use farjit::{Error, ExitStatus, Jit, Launch, Options, RemoteAddr, Signature, Stream, Value, ValueType};

use crate::kit::fails_with;

fn add_cpp(jit: &Jit, source: &str) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("code.cpp");
    fs::write(&path, source).unwrap();
    jit.add_file(path).unwrap();
}

const NEXT: &str = "define i32 @next(i32 %x) {\n %y = add i32 %x, 1\n ret i32 %y\n}";

const COUNTER: &str = "
    @count = thread_local global i32 100
    define i32 @bump() {
        %old = load i32, ptr @count
        %new = add i32 %old, 1
        store i32 %new, ptr @count
        ret i32 %new
    }";

#[test]
fn every_scalar_goes_in_registers_and_on_the_stack_in_both_directions() {
    type Many = (i8, f32, u8, f64, i16, u16, i32, bool, i64, RemoteAddr, f32, f64, f64, f64, f64, f64, f32, f64, u32);
    let jit = Jit::new().unwrap();
    let seen = Arc::new(Mutex::new(String::new()));
    let noted = Arc::clone(&seen);
    let note = move |a: i8,
                     b: f32,
                     c: u8,
                     d: f64,
                     e: i16,
                     f: u16,
                     g: i32,
                     h: bool,
                     i: i64,
                     j: RemoteAddr,
                     k: f32,
                     l: f64,
                     m: f64,
                     n: f64,
                     o: f64,
                     p: f64,
                     q: f32,
                     r: f64,
                     s: u32| {
        *noted.lock().unwrap() =
            format!("{a} {b} {c} {d} {e} {f} {g} {h} {i} {j:?} {k} {l} {m} {n} {o} {p} {q} {r} {s}");
        -7i8
    };
    jit.define_host("note", note).unwrap();
    add_cpp(
        &jit,
        "#define MANY signed char a, float b, unsigned char c, double d, short e, unsigned short f, int g, bool h, \\
             long i, void *j, float k, double l, double m, double n, double o, double p, float q, double r, unsigned s
         extern \"C\" signed char note(MANY);
         extern \"C\" float many(MANY) {
             return note(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s) + a + c + e + f + q;
         }",
    );
    let arguments: Many =
        (-1, 2.5, 200, 4.5, -5, 60_000, -7, true, -9, RemoteAddr(16), 11., 12., 13., 14., 15., 16., 17.5, 18., !0);
    assert_eq!(jit.function::<Many, f32>("many").unwrap().call(arguments).unwrap(), 60_204.5);
    assert_eq!(*seen.lock().unwrap(), "-1 2.5 200 4.5 -5 60000 -7 true -9 0x10 11 12 13 14 15 16 17.5 18 4294967295");
}

#[test]
fn types_are_checked_against_the_ir() {
    let jit = Jit::new().unwrap();
    let ir = "
        @variable = global i32 0
        define void @narrow(i8 signext %x) { ret void }
        define void @pair({i64, i64} %x) { ret void }
        define void @copied(ptr byval(i64) %x) { ret void }
        define win64cc void @windows() { ret void }
        define void @open(ptr %x, ...) { ret void }";
    jit.add_ir("types.ll", [ir, NEXT].join("\n")).unwrap();
    assert_eq!(
        jit.function::<(i64, f64), ()>("next").unwrap_err().to_string(),
        "cannot call `next`: it is `(i32) -> i32`, not `(i64, f64) -> ()`"
    );
    let refusals = [
        jit.function::<i32, ()>("next").err(),
        jit.function::<(), i32>("next").err(),
        jit.function::<(), i32>("variable").err(),
        jit.function::<u8, ()>("narrow").err(),
        jit.function::<(i64, i64), ()>("pair").err(),
        jit.function::<RemoteAddr, ()>("copied").err(),
        jit.function::<(), ()>("windows").err(),
        jit.function::<u64, ()>("open").err(),
        jit.function::<(RemoteAddr, f32), ()>("open").err(),
    ];
    assert!(refusals.iter().all(|refusal| matches!(refusal, Some(Error::Signature { .. }))), "{refusals:?}");
    jit.function::<(RemoteAddr, f64, i32), ()>("open").unwrap().call((RemoteAddr(0), 1.0, 2)).unwrap();
    assert_eq!(jit.function::<u32, u32>("next").unwrap().call(u32::MAX).unwrap(), 0);

    let next = jit.lookup("next").unwrap();
    let result = Some(ValueType::I32);
    assert_eq!(next.signature(), Some(Signature { params: vec![ValueType::I32], result, variadic: false }));
    assert_eq!(jit.call_values(&next, &[Value::I32(-3)], result).unwrap(), Some(Value::I32(-2)));
    assert!(matches!(jit.call_values(&next, &[], result), Err(Error::Signature { .. })));
}

#[test]
fn declarations_are_checked_against_a_host_function_whichever_comes_first() {
    const WHY: &str = "cannot call `half`: user.ll has it as `(i32) -> i32`, and the host function is `(f64) -> f64`";
    let (jit, half) = (Jit::new().unwrap(), |x: f64| x / 2.0);
    let user = jit.add_ir("user.ll", "declare i32 @half(i32)").unwrap();
    fails_with(jit.define_host("half", half), WHY);
    jit.remove(&user).unwrap();
    let host = jit.define_host("half", half).unwrap();
    fails_with(jit.add_ir("user.ll", "declare i32 @half(i32)"), WHY);
    fails_with(jit.add_ir("user.ll", "declare void @half(double)"), "the host function is");
    fails_with(jit.add_ir("user.ll", "@half = external global double"), "not a function");
    fails_with(jit.function::<i32, i32>("half"), "it is `(f64) -> f64`");
    for fits in
        ["declare double @half(double)", "declare double @half(...)", "define internal void @half() { ret void }"]
    {
        jit.add_ir("user.ll", fits).unwrap();
    }
    jit.remove(&host).unwrap();
    jit.add_ir("user.ll", "declare i32 @half(i32)").unwrap();
}

#[test]
fn a_handle_outlives_its_module_and_its_jit_as_an_error() {
    let jit = Jit::new().unwrap();
    let module = jit.add_ir("next.ll", NEXT).unwrap();
    let old = jit.function::<i32, i32>("next").unwrap();
    jit.remove(&module).unwrap();
    jit.add_ir("next.ll", NEXT).unwrap();
    let new = jit.function::<i32, i32>("next").unwrap();
    assert!(matches!(old.call(1), Err(Error::Stale)));
    assert_eq!(new.call(1).unwrap(), 2);
    drop(jit);
    assert_eq!(new.call(1).unwrap_err().exit_status(), Some(ExitStatus::Signalled(libc::SIGKILL)));
}

#[test]
fn host_functions_call_back_on_the_same_lane_to_any_depth() {
    let jit = Jit::new().unwrap();
    jit.add_ir("counter.ll", COUNTER).unwrap();
    let descend = |jit: &Jit, depth: i32| match depth {
        0 => jit.function::<(), i32>("bump")?.call(()),
        _ => jit.function::<(), i32>("bump")?.call(()).and(jit.function::<i32, i32>("descend")?.call(depth - 1)),
    };
    jit.define_host("descend", descend).unwrap();
    let deep = thread::Builder::new().stack_size(64 << 20);
    let count = deep.spawn(move || jit.function::<i32, i32>("descend").unwrap().call(1000).unwrap());
    assert_eq!(count.unwrap().join().unwrap(), 1101);
}

#[test]
fn a_removed_host_function_is_dropped_and_its_stub_reused() {
    let (jit, token) = (Jit::new().unwrap(), Arc::new(5));
    let mut addresses = Vec::new();
    for round in 0..3 {
        let held = Arc::clone(&token);
        let handle = jit.define_host("host", move || *held + round).unwrap();
        let host = jit.function::<(), i32>("host").unwrap();
        assert_eq!(host.call(()).unwrap(), 5 + round);
        assert!(jit.define_host("host", || 0).is_err());
        jit.remove(&handle).unwrap();
        assert_eq!(Arc::strong_count(&token), 1);
        addresses.push(host.address());
    }
    assert_eq!(addresses, [addresses[0]; 3]);
}

#[test]
fn threads_run_in_parallel_with_their_own_thread_locals_while_modules_are_added() {
    const THREADS: usize = 4;
    let jit = Jit::new().unwrap();
    let barrier = Barrier::new(THREADS);
    jit.define_host("meet", move || _ = barrier.wait()).unwrap();
    let meet = jit.function::<(), ()>("meet").unwrap();
    let (added, process) = (Mutex::new(false), jit.function::<(), i32>("getpid").unwrap().call(()).unwrap());
    for _ in 0..2 {
        let work = |index| {
            meet.call(()).unwrap();
            // Every lane exists before the thread-local does.
            let mut added = added.lock().unwrap();
            if !std::mem::replace(&mut *added, true) {
                jit.add_ir("counter.ll", COUNTER).unwrap();
            }
            drop(added);
            let bump = jit.function::<(), i32>("bump").unwrap();
            for round in 1..=50 {
                let name = format!("next{index}");
                let module = jit.add_ir("next.ll", NEXT.replace("next", &name)).unwrap();
                let count = bump.call(()).unwrap();
                assert_eq!(jit.function::<i32, i32>(&name).unwrap().call(count).unwrap(), 101 + round);
                jit.remove(&module).unwrap();
            }
        };
        thread::scope(|scope| {
            let threads: Vec<_> = (0..THREADS).map(|index| scope.spawn(move || work(index))).collect();
            threads.into_iter().for_each(|thread| thread.join().unwrap());
        });
    }
    // The main thread and the one for requests.
    while fs::read_dir(format!("/proc/{process}/task")).unwrap().count() > 2 {
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn more_threads_than_lanes_come_and_go() {
    let jit = Jit::new().unwrap();
    jit.add_ir("counter.ll", COUNTER).unwrap();
    let bump = jit.function::<(), i32>("bump").unwrap();
    for _ in 0..1100 {
        assert_eq!(jit.lane().unwrap().enter(|| bump.call(())).unwrap(), 101);
    }
}

#[test]
fn all_threads_can_share_the_main_one() {
    let jit = Jit::builder().options(Options { main_thread_only: true, ..Options::default() }).build().unwrap();
    let [process, thread] = ["getpid", "gettid"].map(|name| jit.function::<(), i32>(name).unwrap());
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| (0..100).for_each(|_| assert_eq!(thread.call(()).unwrap(), process.call(()).unwrap())));
        }
    });
}

#[test]
fn exceptions_failures_and_the_programs_own_threads() {
    let jit = Jit::new().unwrap();
    let (sender, reports) = mpsc::channel();
    let report = move |value: i32| match value {
        -1 => Err(Error::host("out of range")),
        -2 => panic!("the host gave up"),
        _ => sender.send(value).map_err(Error::host),
    };
    jit.define_host("report", report).unwrap();
    add_cpp(
        &jit,
        "#include <stdexcept>
         #include <thread>
         extern \"C\" void report(int);
         struct Guard { int value; ~Guard() { report(value); } };
         struct Padding { virtual ~Padding() {} long word; };
         struct Mixed : Padding, std::range_error { Mixed() : std::range_error(\"mixed\") {} };
         extern \"C\" void guarded(int value) { Guard guard{1}; report(value); }
         extern \"C\" int caught(int value) { try { report(value); return 0; } catch (...) { return 1; } }
         extern \"C\" void thrower(int kind) {
             if (kind == 0) throw 5;
             if (kind == 1) throw Mixed();
             std::rethrow_exception(std::make_exception_ptr(Mixed()));
         }
         extern \"C\" void at_thread_exit() { thread_local Guard guard{9}; }
         extern \"C\" void in_threads() {
             for (int i = 0; i < 3; i++) std::thread([=] { report(20 + i); at_thread_exit(); }).join();
         }",
    );
    let reported = || reports.try_iter().collect::<Vec<_>>();
    let guarded = jit.function::<i32, ()>("guarded").unwrap();
    assert_eq!(guarded.call(-1).unwrap_err().to_string(), "out of range");
    let panic = panic::catch_unwind(AssertUnwindSafe(|| guarded.call(-2))).unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"the host gave up"));
    assert_eq!(reported(), [1, 1]);
    assert_eq!(jit.function::<i32, i32>("caught").unwrap().call(-1).unwrap(), 1);

    let thrown = [0, 1, 2].map(|kind| jit.function::<i32, ()>("thrower").unwrap().call(kind).unwrap_err().to_string());
    assert_eq!(thrown, ["the call threw `int`", "the call threw `Mixed`: mixed", "the call threw `Mixed`: mixed"]);

    jit.function::<(), ()>("in_threads").unwrap().call(()).unwrap();
    assert_eq!(reported(), [20, 9, 21, 9, 22, 9]);
    let at_thread_exit = jit.function::<(), ()>("at_thread_exit").unwrap();
    thread::spawn(move || at_thread_exit.call(()).unwrap()).join().unwrap();
    assert_eq!(reported(), [9]);
}

#[test]
fn a_crash_an_exit_and_a_timeout_are_typed_errors() {
    let end = |name, argument: u64| Jit::new().unwrap().function::<u64, ()>(name).unwrap().call(argument).unwrap_err();
    assert_eq!(end("strlen", 8).exit_status(), Some(ExitStatus::Signalled(libc::SIGSEGV)));
    assert_eq!(end("exit", 7).exit_status(), Some(ExitStatus::Exited(7)));

    let jit = Jit::new().unwrap();
    let pause = jit.function::<(), i32>("pause").unwrap();
    let late = pause.call_within((), Duration::from_millis(10));
    assert!(matches!(late, Err(Error::Executor(farjit::ExecutorError::TimedOut))), "{late:?}");
    assert_eq!(pause.call(()).unwrap_err().exit_status(), Some(ExitStatus::Signalled(libc::SIGKILL)));
}

#[test]
fn memory_is_allocated_read_and_written() {
    let jit = Jit::new().unwrap();
    let long: Vec<u8> = (0..1 << 20).map(|index| (index % 255 + 1) as u8).collect();
    let copy = jit.allocate_copy(&long).unwrap();
    assert_eq!(jit.function::<RemoteAddr, usize>("strlen").unwrap().call(copy).unwrap(), long.len());
    assert_eq!(jit.read_c_string(copy, usize::MAX).unwrap(), long);
    assert_eq!(jit.read_c_string(copy, 3).unwrap(), [1, 2, 3]);
    jit.write_value(copy.offset(1), -2i16).unwrap();
    assert_eq!(jit.read_value::<u32>(copy).unwrap(), 0x04ff_fe01);
    jit.free(copy).unwrap();

    jit.add_ir("next.ll", NEXT).unwrap();
    assert!(jit.write_bytes(jit.lookup("next").unwrap().address(), &[0xcc]).is_err());
    assert!(jit.read_value::<u8>(RemoteAddr(0)).is_err() && jit.allocate(usize::MAX).is_err());
    assert_eq!(jit.function::<i32, i32>("next").unwrap().call(1).unwrap(), 2);
}

#[test]
fn what_was_printed_is_flushed_when_the_jit_is_dropped() {
    let (mut output, writer) = io::pipe().unwrap();
    let streams = [Stream::Null, OwnedFd::from(writer).into(), Stream::Inherit];
    let jit = Jit::builder().launch(Launch { streams, ..Launch::default() }).build().unwrap();
    let format = jit.allocate_copy(b"%d and %.1f").unwrap();
    jit.function::<(RemoteAddr, i32, f64), i32>("printf").unwrap().call((format, 1, 2.5)).unwrap();
    drop(jit);
    let mut printed = String::new();
    output.read_to_string(&mut printed).unwrap();
    assert_eq!(printed, "1 and 2.5");
}

#[tokio::test]
async fn async_calls_overlap_on_a_runtime_with_one_thread() {
    let jit = Jit::new().unwrap();
    let barrier = Barrier::new(3);
    jit.define_host("meet", move |value: i32| {
        barrier.wait();
        assert!(value >= 0, "negative");
        value
    })
    .unwrap();
    let meet = jit.spawn(|jit| jit.function::<i32, i32>("meet")).await.unwrap();
    let tasks = [1, 2, -1].map(|value| {
        let meet = meet.clone();
        tokio::spawn(async move { meet.call_async(value).await.unwrap() })
    });
    let [first, second, third] = tasks;
    assert_eq!((first.await.unwrap(), second.await.unwrap()), (1, 2));
    assert!(third.await.unwrap_err().is_panic());
}
