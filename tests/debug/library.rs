//! Crashes as data.

use farjit::{Error, Input, Jit, Plugin};

trials![
    a_program_s_crash_is_data,
    each_call_s_crash_is_its_own,
    an_overflow_on_a_lane_is_named,
    a_plugin_s_crash_is_data
];

const MODULE: &str = "
define internal i32 @_ZN6shapes4peekEPi(ptr %at) {
  %value = load i32, ptr %at
  ret i32 %value
}

define i32 @main(i32 %number) {
  %value = call i32 @_ZN6shapes4peekEPi(ptr inttoptr (i64 24 to ptr))
  %sum = add i32 %value, %number
  ret i32 %sum
}
";

#[track_caller]
fn check(crash: &farjit::Crash) {
    assert_eq!(
        (crash.signal, crash.address, crash.is_stack_overflow),
        (libc::SIGSEGV, Some(farjit::RemoteAddr(24)), false)
    );
    let frames =
        crash.frames.iter().map(|frame| (frame.function.as_deref().unwrap(), frame.source.as_ref().unwrap().line));
    assert_eq!(frames.collect::<Vec<_>>(), [("shapes::peek(int*)", 3), ("main", 8)]);
}

fn a_program_s_crash_is_data() {
    check(&Jit::builder().run(&[Input::new("a.ll", MODULE)], &[], "main").unwrap().crash().unwrap());
}

fn crash_of<T: std::fmt::Debug>(outcome: farjit::Result<T>) -> std::sync::Arc<farjit::Crash> {
    match outcome {
        Err(Error::Crashed(crash)) => crash,
        other => panic!("{other:?}"),
    }
}

fn each_call_s_crash_is_its_own() {
    let jit = Jit::new().unwrap();
    jit.add_ir("a.ll", MODULE).unwrap();
    let (main, strlen) = (jit.function::<i32, i32>("main").unwrap(), jit.function::<u64, u64>("strlen").unwrap());
    let checkpoint = jit.checkpoint().unwrap();
    check(&crash_of(main.call(1)));
    jit.rollback(&checkpoint).unwrap();
    let second = crash_of(strlen.call(64));
    assert_eq!((second.address, second.frames[0].module.as_deref()), (Some(farjit::RemoteAddr(64)), Some("libc.so.6")));
}

fn an_overflow_on_a_lane_is_named() {
    let jit = Jit::new().unwrap();
    jit.add_ir("a.ll", "define void @f() noinline {\n call void @f()\n fence seq_cst\n ret void }").unwrap();
    let endless = jit.function::<(), ()>("f").unwrap();
    let crash = crash_of(jit.lane().unwrap().enter(|| endless.call(())));
    assert!(crash.is_stack_overflow && crash.is_cut_short, "{crash}");
    assert_eq!(crash.frames[100].function.as_deref(), Some("f"));
}

fn a_plugin_s_crash_is_data() {
    let plugin = Plugin::builder().load_bytes("a.ll", MODULE).unwrap();
    let other = plugin.fresh().unwrap();
    plugin.function::<i32, i32>("main").unwrap().call(1).unwrap_err();
    check(&plugin.crash().unwrap());
    assert_eq!(other.crash(), None);
}
