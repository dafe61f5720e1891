//! The verifier, judged by the files in `tests/verify` and by `llvm-as`.
//!
//! A case in `rejected` follows a line `; error: MESSAGE`, and marks the line at fault with `; here`.

use std::io::Write;
use std::process::{Command, Stdio};

use crate::support::{cases, decode, files};

fn llvm_accepts(text: &str) -> bool {
    let mut command = Command::new("llvm-as-22");
    command.arg("--disable-output").stdin(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.spawn().expect("this test needs llvm-as-22");
    child.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    child.wait().unwrap().success()
}

#[test]
fn valid_modules_are_accepted() {
    for (path, text) in files("verify/accepted") {
        assert!(llvm_accepts(&text), "LLVM rejects {}", path.display());
        decode(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    }
}

#[test]
fn invalid_modules_are_rejected_at_the_line_at_fault() {
    let mut failures = String::new();
    for (message, text) in cases("verify/rejected", "; error:") {
        let line = text.lines().position(|line| line.ends_with("; here")).unwrap_or(0) as u32 + 1;
        match decode(&text) {
            _ if llvm_accepts(&text) => failures += &format!("LLVM accepts\n{text}\n"),
            Ok(_) => failures += &format!("accepted\n{text}\n"),
            Err(error) if error.message() == message && error.position().is_some_and(|at| at.line == line) => {}
            Err(error) => failures += &format!("wanted line {line}: {message}\n{error}\n\n"),
        }
    }
    assert!(failures.is_empty(), "{failures}");
}
