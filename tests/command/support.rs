//! Builds test programs, and runs commands with a deadline.

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;

pub const FARJIT: &str = env!("CARGO_BIN_EXE_farjit");
const DEADLINE: Duration = Duration::from_secs(120);

/// A module's test functions, as trials named after them.
macro_rules! trials {
    ($($test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            let group = module_path!().rsplit("::").next().unwrap();
            vec![$(crate::support::trial(group, stringify!($test), $test)),*]
        }
    };
}

pub fn trial(group: &str, name: &str, test: impl FnOnce() + Send + 'static) -> libtest_mimic::Trial {
    libtest_mimic::Trial::test(format!("{group}::{name}"), || {
        test();
        Ok(())
    })
}

/// A file or folder under `tests/`.
pub fn test_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join("tests").join(relative)
}

/// A trial for each file of a folder under `tests/`.
pub fn trial_per_file(folder: &str, test: fn(&Path)) -> Vec<libtest_mimic::Trial> {
    let mut files: Vec<_> = fs::read_dir(test_path(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    let run = |file: PathBuf| trial(folder, &file.file_name().unwrap().display().to_string(), move || test(&file));
    files.into_iter().map(run).collect()
}

/// The text after each `; key:` or `// key:` that starts a line of `file`.
pub fn directives(file: &Path, key: &str) -> Vec<String> {
    let text = String::from_utf8_lossy(&fs::read(file).unwrap()).into_owned();
    let comments = text.lines().filter_map(|line| line.strip_prefix("; ").or(line.strip_prefix("// ")));
    comments.filter_map(|comment| Some(comment.strip_prefix(key)?.strip_prefix(": ")?.into())).collect()
}

pub fn clang() -> String {
    std::env::var("CLANG").unwrap_or("clang-22".into())
}

#[derive(Debug)]
pub struct Outcome {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(self.stdout, stdout, "{self:?}");
        self.exits(0)
    }

    #[track_caller]
    pub fn fails_with(self, message: &str) -> Self {
        assert!(self.stderr.contains(message), "no {message:?} in {self:?}");
        self.exits(1)
    }

    /// A count that `--stats` printed.
    #[track_caller]
    pub fn stat(&self, name: &str) -> u64 {
        let value = self.stderr.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok());
        value.unwrap_or_else(|| panic!("no count of {name:?} in {self:?}"))
    }
}

/// A folder of one test's own, in which its commands run.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) -> &Self {
        fs::write(self.path(name), text).unwrap();
        self
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env("FARJIT_CACHE_DIR", self.path("cache")).env_remove("FARJIT_LOG");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        command
    }

    /// The `farjit` command with `words`, which are split at spaces.
    pub fn farjit(&self, words: &str) -> Command {
        let mut command = self.command(FARJIT);
        command.args(words.split_whitespace());
        command
    }

    pub fn run(&self, words: &str) -> Outcome {
        finish(self.farjit("run").args(words.split_whitespace()))
    }

    /// Runs a tool that must succeed.
    #[track_caller]
    pub fn tool(&self, tool: &str, words: &str) -> &Self {
        finish(self.command(tool).args(words.split_whitespace())).exits(0);
        self
    }

    /// A folder that holds `tests/fixtures/NAME.c` as the unoptimised `program.bc`.
    pub fn with_fixture(name: &str) -> Self {
        let scratch = Self::new();
        fs::copy(test_path(&format!("fixtures/{name}.c")), scratch.path("program.c")).unwrap();
        scratch.tool(&clang(), "-c -emit-llvm program.c");
        scratch
    }
}

#[track_caller]
pub fn finish(command: &mut Command) -> Outcome {
    Running::start(command).finish()
}

/// A process that leads a group of its own. The group is killed if the test fails first.
pub struct Running {
    pub pid: Pid,
    child: Option<Child>,
}

impl Running {
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let program = command.get_program().display().to_string();
        let child = command.spawn().unwrap_or_else(|error| panic!("the tests need {program}: {error}"));
        Self { pid: Pid::from_raw(child.id() as i32), child: Some(child) }
    }

    pub fn child(&mut self) -> &mut Child {
        self.child.as_mut().unwrap()
    }

    /// The next line of its standard output.
    pub fn line(&mut self) -> String {
        let mut stdout = self.child().stdout.take().unwrap();
        let (line, stdout) = within_deadline(move || {
            let mut line = String::new();
            BufReader::with_capacity(1, &mut stdout).read_line(&mut line).unwrap();
            (line, stdout)
        });
        self.child().stdout = Some(stdout);
        line.trim_end().into()
    }

    #[track_caller]
    pub fn finish(mut self) -> Outcome {
        let child = self.child.take().unwrap();
        let output = within_deadline(|| child.wait_with_output().unwrap());
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Outcome { status: output.status, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = killpg(self.pid, Signal::SIGKILL);
        }
    }
}

#[track_caller]
fn within_deadline<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(work()));
    receiver.recv_timeout(DEADLINE).expect("the process hangs")
}

#[track_caller]
pub fn wait_until(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(10), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}
