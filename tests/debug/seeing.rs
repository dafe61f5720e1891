//! `--emit`, `--trace`, and progress on a terminal.

use std::fs::{self, File};
use std::io::Read;

use nix::sys::signal::{Signal, killpg};
use serde_json::Value;

use crate::support::{Running, Scratch};

trials![each_stage_is_shown, the_filter_takes_demangled_names, a_trace_has_every_step, a_long_compile_shows_progress];

const ODD_NAME: &str = "say \"hi\"\\\n";
const PROGRAM: &str = r#"
@count = global i32 0
define i32 @_ZN6shapes4areaEi(i32 %x) noinline {
  %y = mul i32 %x, %x
  store i32 %y, ptr @count
  ret i32 %y
}
define void @"say \22hi\22\5C\0A"() { ret void }
define i32 @main() {
  call void @"say \22hi\22\5C\0A"()
  %area = call i32 @_ZN6shapes4areaEi(i32 3)
  ret i32 %area
}
"#;

fn each_stage_is_shown() {
    let scratch = Scratch::new();
    scratch.write("a.ll", PROGRAM).run("a.ll");
    for (flags, texts) in [
        ("--emit=ir", ["; shapes::area(int): LLVM IR\n", "mul i32"]),
        ("--emit=clif", ["imul", " is count\n"]),
        ("--emit=asm", ["; main: baseline code at 0x", "call    _ZN6shapes4areaEi\n"]),
        ("--emit=asm,clif --tier=optimised", ["; main: Cranelift code at 0x", "; main: CLIF to optimise\n"]),
    ] {
        let shown = scratch.run(&format!("{flags} a.ll")).exits(9).stderr;
        assert!(texts.iter().all(|text| shown.contains(text)), "{flags}: {shown}");
    }
}

fn the_filter_takes_demangled_names() {
    let shown = Scratch::new().write("a.ll", PROGRAM).run("--emit=asm --emit-filter=shapes:: a.ll").exits(9).stderr;
    assert!(shown.starts_with("; shapes::area(int): ") && shown.matches("; ").count() == 1, "{shown}");
    assert!(shown.contains("imul") && shown.contains("count"), "{shown}");
}

fn a_trace_has_every_step() {
    let scratch = Scratch::new();
    let hot = "define void @main() {\n br label %top\ntop:\n %n = phi i32 [0, %0], [%m, %top]\n %m = add i32 %n, 1\n\
        %more = icmp ult i32 %m, 9\n br i1 %more, label %top, label %end\nend:\n ret void }";
    scratch.write("a.ll", PROGRAM).run("--trace=a.json --no-speculation a.ll").exits(9);
    scratch.write("b.ll", hot).run("--trace=b.json --tier=stress b.ll").exits(0);
    let events = |file| {
        let trace: Value = serde_json::from_slice(&fs::read(scratch.path(file)).unwrap()).unwrap();
        trace["traceEvents"].as_array().unwrap().clone()
    };
    let (first, second) = (events("a.json"), events("b.json"));
    let has = |events: &[Value], name: &str, phase: &str| {
        events.iter().any(|event| event["name"] == name && event["ph"] == phase && event["ts"].is_number())
    };
    for name in ["indexing", "decoding", "lowering", "baseline tier", "linking", "running", "main", ODD_NAME] {
        assert!(has(&first, name, "X"), "no {name:?} in {first:?}");
    }
    assert!(has(&first, ODD_NAME, "b") && has(&first, ODD_NAME, "e"), "no wait in {first:?}");
    assert!(has(&second, "Cranelift", "X") && has(&second, "optimised", "i"), "{second:?}");
    scratch.run("--trace=missing/a.json a.ll").fails_with("missing/a.json");
}

/// The compile would take many seconds, and is ended once the bar shows.
fn a_long_compile_shows_progress() {
    let steps: String = (0..200).map(|n| format!("%v{} = call i32 @main(i32 %v{n})\n", n + 1)).collect();
    let function = |n| format!("define i32 @f{n}(i32 %v0) {{\n{steps} ret i32 %v200 }}\n");
    let main = "define i32 @main(i32 %x) noinline { ret i32 0 }\n";
    let scratch = Scratch::new();
    scratch.write("a.ll", &(0..5000).map(function).chain([main.into()]).collect::<String>());
    let terminal = nix::pty::openpty(None, None).unwrap();
    let words = "run --eager --tier=optimised --no-cache --compile-threads=0 a.ll";
    let running = Running::start(scratch.farjit(words).env("TERM", "xterm").stderr(terminal.slave));
    let (mut terminal, mut shown) = (File::from(terminal.master), String::new());
    while !shown.contains('%') {
        let mut bytes = [0; 4096];
        let length = terminal.read(&mut bytes).expect("the command ended with no bar");
        shown += &String::from_utf8_lossy(&bytes[..length]);
    }
    killpg(running.pid, Signal::SIGKILL).unwrap();
    running.finish();
    assert!(shown.contains("farjit: compiling"), "{shown}");
}
