//! Small modules and checks for the tests of modules' lives.

use std::fmt::Debug;
use std::path::PathBuf;
use std::process::Command;

use farjit::{Jit, Result};

pub fn constant(name: &str, value: i32) -> String {
    format!("define i32 @{name}() {{ ret i32 {value} }}\n")
}

pub fn forwarder(name: &str, callee: &str) -> String {
    format!("declare i32 @{callee}()\ndefine i32 @{name}() {{ %result = call i32 @{callee}()\nret i32 %result }}\n")
}

pub fn call(jit: &Jit, name: &str) -> Result<i32> {
    jit.function::<(), i32>(name)?.call(())
}

#[track_caller]
pub fn fails_with<T: Debug>(result: Result<T>, text: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(text), "`{text}` is not in: {message}");
}

pub fn stat(jit: &Jit, label: &str) -> u64 {
    let stats = jit.stats().to_string();
    stats.lines().find_map(|line| line.strip_prefix(label)).unwrap().trim().parse().unwrap()
}

/// How many rounds a soak runs.
pub fn rounds(default: i32) -> i32 {
    std::env::var("FARJIT_ROUNDS").map_or(default, |rounds| rounds.parse().unwrap())
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Compiles `source` as the file `name`, and gives the product's path.
    pub fn clang(&self, name: &str, source: &str, flags: &str) -> PathBuf {
        let (input, output) = (self.0.path().join(name), self.0.path().join(format!("{name}.out")));
        std::fs::write(&input, source).unwrap();
        let clang = std::env::var("CLANG").unwrap_or("clang-22".into());
        run(Command::new(clang).args(flags.split(' ')).arg(input).arg("-o").arg(&output));
        output
    }

    pub fn archive(&self, members: &[PathBuf]) -> PathBuf {
        let output = self.0.path().join("lib.a");
        run(Command::new("llvm-ar-22").arg("rcs").arg(&output).args(members));
        output
    }
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
    assert!(status.success(), "{command:?} failed");
}

/// The object or bitcode that clang makes of `source`.
pub fn compiled(name: &str, source: &str, flags: &[&str]) -> Vec<u8> {
    let folder = Folder::new();
    std::fs::read(folder.clang(name, source, &[&["-c"], flags].concat().join(" "))).unwrap()
}

/// Waits for what another thread is about to do.
#[track_caller]
pub fn eventually(mut is_done: impl FnMut() -> bool) {
    let start = std::time::Instant::now();
    while !is_done() {
        assert!(start.elapsed().as_secs() < 30, "it never happened");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}
