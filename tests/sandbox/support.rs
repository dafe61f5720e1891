//! Builds test programs, and runs the command on them. It reads nothing from the source tree, so any user can.

use std::io::{BufRead, BufReader};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use farjit::{Plugin, PluginError, RemoteAddr};
use nix::errno::Errno;
use tempfile::TempDir;

pub const FARJIT_VARIABLE: &str = "FARJIT_UNDER_TEST";

/// The bitcode of `programs/attempts.c`.
pub static ATTEMPTS: LazyLock<Vec<u8>> = LazyLock::new(|| bitcode("c", include_str!("programs/attempts.c")));

/// Has a plugin of [`ATTEMPTS`] try something, and gives what the program would print.
pub fn attempt(plugin: &Plugin, action: &str, object: &str) -> Result<String, PluginError> {
    let (action, object) = (plugin.share_str(action)?, plugin.share_str(object)?);
    let error =
        plugin.function::<(RemoteAddr, RemoteAddr), i32>("attempt")?.call((action.address(), object.address()))?;
    Ok(if error == 0 { "done".into() } else { format!("{:?}", Errno::from_raw(error)) })
}

pub fn farjit_path() -> String {
    env::var(FARJIT_VARIABLE).unwrap_or(env!("CARGO_BIN_EXE_farjit").into())
}

pub fn inheritable(file: impl AsFd) -> OwnedFd {
    nix::unistd::dup(file).unwrap()
}

pub fn path_of(file: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

pub fn bitcode(language: &str, source: &str) -> Vec<u8> {
    compile(language, source, "-c -emit-llvm")
}

pub fn compile(language: &str, source: &str, flags: &str) -> Vec<u8> {
    let folder = Folder::new();
    clang(language, &folder.write("source", source), flags, &folder.path("output"));
    fs::read(folder.path("output")).unwrap()
}

fn clang(language: &str, source: &str, flags: &str, output: &str) {
    let mut clang = Command::new(env::var("CLANG").unwrap_or("clang-22".into()));
    finish(clang.args(["-O1", "-fno-builtin", "-w", "-x", language, source, "-o", output]).args(flags.split(' ')))
        .prints("");
}

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn prints(self, line: &str) {
        assert_eq!((self.stdout.trim_end(), self.status), (line, Some(0)), "{self:?}");
    }

    #[track_caller]
    pub fn fails(self, status: i32, message: &str) {
        assert!(self.status == Some(status) && self.stderr.contains(message), "no {message:?} in {self:?}");
    }
}

#[track_caller]
pub fn finish(command: &mut Command) -> Outcome {
    let output = command.output().unwrap_or_else(|error| panic!("the tests need {command:?}: {error}"));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Outcome { status: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// A folder of one test's own, in which its commands run.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::with_prefix_in("farjit-", "/tmp").unwrap())
    }

    pub fn with_attempts() -> Self {
        let folder = Self::new();
        folder.write("attempts.bc", &*ATTEMPTS);
        folder
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }

    /// Builds a native program from C.
    pub fn program(&self, name: &str, source: &str) -> String {
        let path = self.path(name);
        clang("c", &self.write("source", source), "-pthread", &path);
        path
    }

    /// `farjit run` with `words`, started through the words of `wrapper`. Both are split at spaces.
    pub fn wrapped(&self, wrapper: &str, words: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args(["-s", "KILL", "100"]).args(wrapper.split_whitespace());
        command.args([&farjit_path(), "run"]).args(words.split_whitespace());
        command.current_dir(self.0.path()).env("FARJIT_CACHE_DIR", self.path("cache"));
        command
    }

    #[track_caller]
    pub fn run(&self, words: &str) -> Outcome {
        finish(&mut self.wrapped("", words))
    }
}

/// A process for others to try to signal and trace. It ends when this is dropped.
pub struct Bystander {
    pub pid: String,
    command: Child,
}

impl Bystander {
    pub fn start(folder: &Folder) -> Self {
        let mut command = folder.wrapped("", "attempts.bc linger");
        let mut command = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let pid = BufReader::new(command.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap();
        Self { pid, command }
    }
}

impl Drop for Bystander {
    fn drop(&mut self) {
        drop(self.command.stdin.take());
        _ = self.command.wait();
    }
}

/// Runs the calling test in a process of its own, where what it counts is not other tests'.
pub fn alone(test: impl FnOnce()) {
    alone_through("env", test);
}

/// The same, started through the words of `wrapper`.
pub fn alone_through(wrapper: &str, test: impl FnOnce()) {
    const MARK: &str = "FARJIT_TEST_IS_ALONE";
    if env::var_os(MARK).is_some() {
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let (tests, mut words) = (inheritable(fs::File::open("/proc/self/exe").unwrap()), wrapper.split(' '));
    let mut command = Command::new(words.next().unwrap());
    let outcome =
        finish(command.args(words).arg(path_of(&tests)).args(["--exact", "--nocapture", &name]).env(MARK, ""));
    print!("{}", outcome.stdout);
    // A panic that was caught, or was on another thread, shows only here.
    assert!(outcome.stdout.contains(" 1 passed") && !outcome.stderr.contains("panicked"), "{}", outcome.stderr);
}

pub fn rounds(default: u64) -> u64 {
    env::var("FARJIT_ROUNDS").map_or(default, |rounds| rounds.parse().unwrap())
}

pub fn own_status(field: &str) -> u64 {
    status_of(std::process::id(), field)
}

/// A decimal number from a process's `status` in `/proc`.
pub fn status_of(pid: u32, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok()).unwrap()
}
