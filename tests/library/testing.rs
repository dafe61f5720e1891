//! The helper for integration tests.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex};

use farjit::testing::Pair;
use farjit::{ExitStatus, Jit, Tier};

use crate::kit::{Folder, call, constant, fails_with, forwarder};

#[test]
fn each_stream_is_captured_even_past_a_pipes_size_and_a_crash() {
    let source = r#"
        #include <stdio.h>
        #include <stdlib.h>
        int talk(void) { fputs("warning", stderr); return printf("%200000d", getchar()); }
        int crash(void) { fputs("last words", stderr); abort(); }"#;
    let pair = Pair::with_file(Folder::new().clang("talk.c", source, "-c -emit-llvm"));
    assert_eq!(call(&pair, "talk").unwrap(), 200_000);
    assert_eq!(pair.take_stdout(), " ".repeat(199_998) + "-1");
    assert_eq!([pair.take_stderr(), pair.take_stdout()], ["warning", ""]);
    assert_eq!(call(&pair, "crash").unwrap_err().exit_status(), Some(ExitStatus::Signalled(libc::SIGABRT)));
    assert_eq!(pair.take_stderr(), "last words");
}

#[test]
fn a_mock_stands_in_wherever_the_function_is_defined() {
    let source = "
        int abs(int), elsewhere(int);
        static int hidden(int x) { return 0; }
        int visible(int x) { return 0; }
        int (*pointer)(int) = visible;
        int sum(void) { return abs(1) + elsewhere(2) + hidden(3) + visible(4) + pointer(5); }";
    let folder = Folder::new();
    let file = folder.clang("sum.c", source, "-c -emit-llvm -fno-builtin");
    for tier in [Tier::Baseline, Tier::Optimised] {
        let pair = Pair::from_builder(Jit::builder().tier(tier));
        pair.add_file(&file).unwrap();
        pair.add_ir("other.ll", "define i32 @elsewhere(i32 %x) { ret i32 0 }").unwrap();
        let calls = Arc::new(Mutex::new(Vec::new()));
        for name in ["abs", "elsewhere", "hidden", "visible"] {
            let calls = calls.clone();
            let mock = move |x: i32| {
                calls.lock().unwrap().push(name);
                x * 10
            };
            pair.mock(name, mock).unwrap();
        }
        assert_eq!(call(&pair, "sum").unwrap(), 150);
        assert_eq!(*calls.lock().unwrap(), ["abs", "elsewhere", "hidden", "visible", "visible"]);
    }
}

#[test]
fn a_mock_that_is_too_late_for_a_static_function_is_an_error() {
    let pair = Pair::from_builder(Jit::builder());
    let text = "define internal i32 @inner() { ret i32 1 }  define i32 @outer() { %x = call i32 @inner()  ret i32 %x }";
    pair.add_ir("late.ll", text).unwrap();
    assert_eq!(call(&pair, "outer").unwrap(), 1);
    assert!(pair.mock("inner", || 2).unwrap_err().to_string().contains("cannot override `inner`"));
}

#[test]
fn a_mock_must_have_its_functions_type() {
    let pair = Pair::with_ir("define internal i32 @inner() { ret i32 1 }");
    fails_with(pair.mock("inner", || 2.0), "test.ll has it as `() -> i32`");
}

#[test]
fn only_a_replaceable_function_can_be_mocked_late() {
    let pair = Pair::with_ir(forwarder("outer", "inner"));
    pair.add_replaceable("inner.ll", constant("inner", 1)).unwrap();
    assert_eq!(call(&pair, "outer").unwrap(), 1);
    fails_with(pair.mock("outer", || 3), "`outer`");
    let mock = pair.mock("inner", || 2).unwrap();
    assert_eq!(call(&pair, "outer").unwrap(), 2);
    pair.remove(&mock).unwrap();
    assert_eq!(call(&pair, "outer").unwrap(), 1);
}

#[test]
fn a_panic_leaves_no_executor() {
    let mut process = 0;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let pair = Pair::with_ir(forwarder("outer", "inner"));
        pair.mock("inner", || -> i32 { panic!("the mock's assertion") }).unwrap();
        process = call(&pair, "getpid").unwrap();
        call(&pair, "outer")
    }));
    assert_eq!(outcome.unwrap_err().downcast_ref(), Some(&"the mock's assertion"));
    assert!(process > 0 && !Path::new(&format!("/proc/{process}")).exists());
}
