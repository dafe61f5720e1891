//! `farjit repl`, reading from a pipe.
//!
//! Each file in `sessions` is a transcript. A line that starts with `=> ` is one of standard output, and one that
//! starts with `!! ` is a part of standard error. The rest is the input.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::support::{clang, library, snippet};

/// Gives standard output and standard error.
fn run(folder: &Path, input: &str) -> (String, String) {
    let mut repl = Command::new(env!("CARGO_BIN_EXE_farjit"));
    repl.args(["repl", "--no-cache"]).current_dir(folder);
    let mut repl = repl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    repl.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = repl.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
    (stdout, stderr)
}

fn check(folder: &Path, transcript: &str) {
    let marked = |mark| transcript.lines().filter_map(move |line| line.strip_prefix(mark));
    let input: Vec<_> =
        transcript.lines().filter(|line| !line.starts_with("=> ") && !line.starts_with("!! ")).collect();
    let (stdout, stderr) = run(folder, &input.join("\n"));
    assert_eq!(stdout.lines().collect::<Vec<_>>(), marked("=> ").collect::<Vec<_>>(), "{stderr}");
    let mut rest = stderr.as_str();
    for part in marked("!! ") {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no `{part}` in its place in:\n{stderr}")).1;
    }
    assert!(!rest.contains("farjit:"), "{stderr}");
}

macro_rules! sessions {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(&snippet(""), include_str!(concat!("sessions/", stringify!($name), ".txt")));
        }
    )*};
}

sessions!(definitions, values, errors, crashes, threads, cpp);

#[test]
fn native_files_load() {
    let folder = tempfile::tempdir().unwrap();
    library("singleton.cpp", folder.path());
    fs::write(folder.path().join("an object.o"), clang("singleton.cpp", &["-c", "-fPIC", "-DNAME=from_object"]))
        .unwrap();
    let transcript = "
:load an object.o
:call from_object
=> 1106
:unload an object.o
:load library.so
:call from_library
=> 1106
:call abort
!! as it was
:call from_library
=> 1207
:undo
!! cannot be unloaded";
    check(folder.path(), transcript);
}

#[test]
fn a_whole_module_can_be_pasted() {
    let module = String::from_utf8(clang("session.cpp", &["-S", "-emit-llvm", "-g"])).unwrap();
    assert_eq!(run(&snippet(""), &(module + ":call twice 4")), ("constructed\n8\ndestroyed\n".into(), String::new()));
}

#[test]
fn help_names_every_command() {
    let (help, _) = run(&snippet(""), ":help");
    let commands = [":call ", ":print ", ":load ", ":list ", ":unload ", ":undo ", ":help ", ":quit "];
    assert!(commands.iter().all(|command| help.contains(command)), "{help}");
}

#[test]
fn every_kind_of_line_end_will_do() {
    for end in ["\n", "\r\n", "\r"] {
        let input = ["; a comment", "define i32 @f() { ret i32 1 }", ":call f", ""].join(end);
        assert_eq!(run(&snippet(""), &input), ("1\n".into(), String::new()), "{end:?}");
    }
}
