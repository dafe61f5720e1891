//! Whole programs that the library runs, and executors across a link.

use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use farjit::{ExitStatus, Input, Jit, Options, SpeculationQuery, Supervisor};
use farjit_executor::{Launch, LocalSupervisor};
use farjit_ir::{Body, Cfg, GlobalId, Module};
use farjit_remote::{DEFAULT_TIMEOUT, Link, RemoteLaunch, RemoteSupervisor, Terms};

use crate::kit::{call, constant, fails_with, forwarder};

/// It gives 42, by way of a library, data and two first calls.
const PROGRAM: &str = r#"
@text = constant [3 x i8] c"20\00"
@extra = global i32 2
declare i32 @atoi(ptr)
define i32 @parse() {
  %number = call i32 @atoi(ptr @text)
  ret i32 %number
}
define i32 @twice(i32 %number) {
  %double = mul i32 %number, 2
  ret i32 %double
}
define i32 @main() {
  %number = call i32 @parse()
  %double = call i32 @twice(i32 %number)
  %extra = load i32, ptr @extra
  %sum = add i32 %double, %extra
  ret i32 %sum
}"#;

fn spawn() -> LocalSupervisor {
    LocalSupervisor::spawn(Launch { args: vec!["program".into()], ..Launch::default() }).unwrap()
}

fn run(executor: impl Supervisor + 'static, options: Options) {
    let input = Input::new("program.ll", PROGRAM);
    let finished = Jit::builder().executor(Arc::new(executor)).options(options).run(&[input], &[], "main");
    assert_eq!(finished.unwrap().status, ExitStatus::Exited(42));
}

#[test]
fn a_program_runs_over_a_socket_pair() {
    let (near, far) = UnixStream::pair().unwrap();
    let agent = std::thread::spawn(|| farjit_remote::serve(Link::over(far, DEFAULT_TIMEOUT), &Terms::default()));
    let executor = RemoteSupervisor::launch(Link::over(near, DEFAULT_TIMEOUT), RemoteLaunch::default());
    run(executor.unwrap(), Options::default());
    agent.join().unwrap().unwrap();
}

#[test]
fn a_callback_and_a_missing_function_are_answered_over_a_socket_pair() {
    let (near, far) = UnixStream::pair().unwrap();
    std::thread::spawn(|| farjit_remote::serve(Link::over(far, DEFAULT_TIMEOUT), &Terms::default()));
    let executor = RemoteSupervisor::launch(Link::over(near, DEFAULT_TIMEOUT), RemoteLaunch::default());
    let jit = Jit::builder().executor(Arc::new(executor.unwrap())).build().unwrap();
    jit.add_ir("lacking.ll", forwarder("lacking", "missing") + &constant("seven", 7)).unwrap();
    fails_with(call(&jit, "lacking"), "`missing`");
    let callback = jit.reserve_callback().unwrap();
    jit.set_action(&callback, |jit| Ok(jit.lookup("seven")?.address())).unwrap();
    assert_eq!(jit.function_at::<(), i32>(callback.address()).call(()).unwrap(), 7);
}

/// Guesses nothing, and notes what it is asked about.
#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

impl SpeculationQuery for Recorder {
    fn callees(&self, module: &Module, body: &Body, _: &Cfg) -> Vec<(GlobalId, f32)> {
        self.0.lock().unwrap().push(String::from_utf8_lossy(module.name(body.function)).into());
        Vec::new()
    }
}

#[test]
fn the_speculation_query_is_replaceable() {
    let recorder = Arc::new(Recorder::default());
    run(spawn(), Options { speculation: Some(recorder.clone()), background_threads: Some(1), ..Options::default() });
    assert_eq!(*recorder.0.lock().unwrap(), ["main", "parse", "twice"]);
}
