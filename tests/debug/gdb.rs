//! Sessions with the installed gdb.

use crate::support::{Outcome, Scratch, clang, finish};

trials![
    breakpoints_steps_and_backtraces,
    ir_text_is_its_own_source,
    cxx_names_and_inlined_calls,
    objects_keep_their_own_debug_info,
    libraries_that_the_program_loads_are_followed,
    a_crash_stops_in_gdb,
    a_missing_gdb_is_named,
];

const PROGRAM: &str = r#"#include <stdio.h>
#include <stdlib.h>
int twice(int x) {
  puts("twice");
  return 2 * x;
}
int (*volatile pointer)(int) = twice;
int by_size(const void *a, const void *b) {
  puts("by_size");
  return *(int *)a - *(int *)b;
}
int main(void) {
  int pair[] = {twice(2), 1};
  pair[1] = pointer(pair[0]);
  qsort(pair, 2, sizeof(int), by_size);
  return pair[1];
}
"#;

/// Gives gdb each command, and checks that what it prints for that holds the texts beside it, in order.
#[track_caller]
fn session(scratch: &Scratch, file: &str, steps: &[(&str, &[&str])]) -> Outcome {
    let mut command = scratch.farjit("run --gdb --gdb-arg=--batch --gdb-arg=--nx");
    for (step, _) in steps {
        command.args(["--gdb-arg=--eval-command=echo <step>".into(), format!("--gdb-arg=--eval-command={step}")]);
    }
    // gdb's commands hold this name.
    std::fs::create_dir_all(scratch.path("a \"b' \\c")).unwrap();
    let outcome = finish(command.arg(file).env("TMPDIR", scratch.path("a \"b' \\c")).env_remove("DEBUGINFOD_URLS"));
    let mut printed = outcome.stdout.split("<step>").skip(1);
    for (step, texts) in steps {
        let rest = texts.iter().fold(printed.next(), |rest, text| Some(rest?.split_once(text)?.1));
        assert!(rest.is_some(), "no {texts:?} for `{step}`:\n{}\n{}", outcome.stdout, outcome.stderr);
    }
    outcome
}

fn breakpoints_steps_and_backtraces() {
    let scratch = Scratch::new();
    scratch.write("a.c", PROGRAM).tool(&clang(), "-g -c -emit-llvm a.c");
    let steps: &[(_, &[_])] = &[
        ("tbreak twice", &["a.c, line 4"]),
        ("break a.c:10", &["a.c, line 10"]),
        ("run", &["twice ()", "a.c:4", "puts(\"twice\")"]),
        ("bt", &["#0  twice", "a.c:4", "#1 ", "main", "a.c:13"]),
        ("next", &["5\t  return 2 * x;"]),
        ("finish", &["main", "a.c:13"]),
        ("next", &["14\t"]),
        ("step", &["twice ()", "a.c:4"]),
        ("continue", &["Breakpoint 2", "by_size", "a.c:10"]),
        ("bt", &["#0  by_size", "qsort", "main", "a.c:15"]),
        ("continue", &["exited with code 010"]),
    ];
    session(&scratch, "a.bc", steps).exits(8);
    session(&scratch, "a.c", &[("break a.c:9", &["line 9"]), ("run", &["by_size"]), ("continue", &["exited"])])
        .exits(8);
}

fn ir_text_is_its_own_source() {
    let scratch = Scratch::new();
    scratch.write("a.ll", "define i32 @main(i32 %n) {\n  %a = mul i32 %n, 7\n  %b = add i32 %a, %n\n  ret i32 %b\n}\n");
    session(&scratch, "a.ll", &[("start", &["%a = mul"]), ("step", &["%b = add"]), ("continue", &["exited"])]).exits(8);
}

fn cxx_names_and_inlined_calls() {
    let source = "extern \"C\" int puts(const char *);\nnamespace shapes {\nstatic int deepest() {\n return puts(\"\") + 1;\n}\n\
        [[gnu::noinline]] int outer(int x) {\n puts(\"\");\n return deepest() * x;\n}\n}\nint main(int n, char **) { return !shapes::outer(n); }";
    let scratch = Scratch::new();
    scratch.write("a.cpp", source).tool(&clang(), "-gline-tables-only -O2 -c -emit-llvm a.cpp");
    let steps: &[(_, &[_])] = &[
        ("break shapes::outer", &["a.cpp, line 7"]),
        ("break deepest", &["a.cpp, line 4"]),
        ("run", &["shapes::outer"]),
        ("continue", &["deepest"]),
        ("bt", &["deepest", "a.cpp:4", "shapes::outer", "a.cpp:8", "main", "a.cpp:11"]),
        ("continue", &["exited normally"]),
    ];
    session(&scratch, "a.bc", steps).exits(0);
}

fn objects_keep_their_own_debug_info() {
    let scratch = Scratch::new();
    scratch.write("a.c", PROGRAM).tool(&clang(), "-g -O1 -fno-inline -c a.c");
    let steps: &[(_, &[_])] = &[
        ("break by_size", &["a.c, line 9"]),
        ("break twice", &["a.c, line 4"]),
        ("run", &["twice (x="]),
        ("print x", &["= 2"]),
        ("bt", &["#0  twice", "#1 ", "main", "a.c:13"]),
        ("delete", &[]),
        ("continue", &["exited"]),
    ];
    session(&scratch, "a.o", steps).exits(8);
}

fn libraries_that_the_program_loads_are_followed() {
    let scratch = Scratch::new();
    scratch.write("lib.c", "int plugged_in(void) { return 8; }").tool(&clang(), "-g -shared -fPIC lib.c -o lib.so");
    let call = "((int (*)(void))dlsym(dlopen(\"./lib.so\", RTLD_NOW), \"plugged_in\"))()";
    scratch.write("a.c", &format!("#include <dlfcn.h>\nint main(void) {{ return {call} + 1; }}"));
    let steps: &[(_, &[_])] = &[
        ("set breakpoint pending on", &[]),
        ("break plugged_in", &[]),
        ("run", &["plugged_in", "lib.c:1"]),
        ("info sharedlibrary", &["/proc/"]),
        ("bt", &["plugged_in", "main", "a.c:2"]),
        ("continue", &["exited"]),
    ];
    assert!(!session(&scratch, "a.c", steps).exits(9).stdout.contains("/proc/self"));
}

fn a_crash_stops_in_gdb() {
    let scratch = Scratch::new();
    scratch.write("a.ll", "define void @main() {\n  store volatile i32 0, ptr null\n  ret void\n}\n");
    session(&scratch, "a.ll", &[("run", &["SIGSEGV", "main", "a.ll:2"]), ("kill", &[])]);
}

fn a_missing_gdb_is_named() {
    let scratch = Scratch::new();
    scratch.write("a.ll", "define void @main() { ret void }");
    finish(scratch.farjit("run --gdb a.ll").env("PATH", scratch.path(""))).fails_with("cannot start gdb");
}
