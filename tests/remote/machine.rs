//! A process that listens on loopback, in a folder of its own that stands for another machine.

use std::fs::{self, File};
use std::net::SocketAddr;
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{Running, Scratch, wait_until};

pub const EXECUTOR: &str = env!("CARGO_BIN_EXE_farjit-executor");

pub struct Machine {
    pub folder: Scratch,
    pub address: String,
    pub listener: Running,
}

impl Machine {
    /// A listener over TCP with further `flags`. The identities are in its folder, under `keys`.
    pub fn listening(flags: &str) -> Self {
        let folder = with_keys();
        let command = executor(&folder, &format!("listen 127.0.0.1:0 --identity keys/executor.pem {flags}"));
        let machine = Self::start(folder, command);
        // It prints what the kernel says that it has bound.
        assert!(machine.socket_address().ip().is_loopback());
        machine
    }

    /// `command` must first print a line that ends with its address.
    pub fn start(folder: Scratch, mut command: Command) -> Self {
        let mut listener = Running::start(command.stderr(File::create(folder.path("log")).unwrap()));
        let address = listener.line().rsplit(' ').next().unwrap().into();
        let machine = Self { folder, address, listener };
        assert!(!machine.address.is_empty(), "{}", machine.log());
        machine
    }

    pub fn socket_address(&self) -> SocketAddr {
        self.address.parse().unwrap()
    }

    pub fn identity(&self, role: &str) -> String {
        self.folder.path(&format!("keys/{role}.pem")).display().to_string()
    }

    /// `farjit run` in `here`, with the program on this machine.
    pub fn run(&self, here: &Scratch, words: &str) -> Command {
        self.run_through(&self.address, here, words)
    }

    pub fn run_through(&self, address: impl ToString, here: &Scratch, words: &str) -> Command {
        let mut command = here.farjit("run --connect");
        command.args([address.to_string(), "--identity".into(), self.identity("controller")]);
        command.args(words.split_whitespace());
        command
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path("log")).unwrap()
    }

    #[track_caller]
    pub fn logs(&self, message: &str) {
        wait_until(&format!("the log has {message:?}"), || self.log().contains(message));
    }

    #[track_caller]
    pub fn falls_idle(&self) {
        wait_until("only the listener is left", || processes_in(&self.folder) == [self.listener.pid]);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        _ = self.listener.child().kill();
        _ = self.listener.child().wait();
        if std::thread::panicking() {
            eprintln!("the log of {}:\n{}", self.address, self.log());
            processes_in(&self.folder).into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
        }
    }
}

pub fn with_keys() -> Scratch {
    let folder = Scratch::new();
    farjit_remote::keygen(folder.path("keys")).unwrap();
    folder
}

/// The `farjit-executor` command with `words`, which are split at spaces.
pub fn executor(folder: &Scratch, words: &str) -> Command {
    let mut command = folder.command(EXECUTOR);
    command.args(words.split_whitespace());
    command
}

/// The live processes whose working folder this is, all of which the test has started.
pub fn processes_in(folder: &Scratch) -> Vec<Pid> {
    let folder = folder.path("").canonicalize().unwrap();
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let inside = processes.filter(|process| fs::read_link(process.path().join("cwd")).is_ok_and(|cwd| cwd == folder));
    inside.filter_map(|process| process.file_name().to_str()?.parse().ok().map(Pid::from_raw)).collect()
}
