//! Crashes as data.

use farjit::{Input, Jit};

trials![a_program_s_crash_is_data];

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
