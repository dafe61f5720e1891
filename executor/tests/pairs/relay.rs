//! A command that stands in for its program. Each test runs itself again to be that command.

use std::io::{BufRead, BufReader, Lines, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::{env, fs, thread};

use farjit_executor::{Launch, LocalSupervisor, exit_as};
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::harness::{Pair, eventually, launch};

const ROLE: &str = "FARJIT_TEST_STANDS_IN";

/// The program prints the number of each `SIGINT` and `SIGWINCH`, and exits with 5 after reading a byte.
fn stand_in() -> ! {
    let mut pair = Pair::new(
        LocalSupervisor::spawn(Launch { relay_signals: true, inherit_descriptors: true, ..launch() }).unwrap(),
    );
    let format = pair.constant(b"\nsaw %d\n\0");
    let print = code!(
        pair,
        [format = format, dprintf],
        r"
        mov edx, edi; mov edi, 1; mov rsi, [rip + \format]; xor eax, eax; jmp [rip + \dprintf]"
    );
    let main = code!(
        pair,
        [print = print, signal, sigsetmask, getpid, getchar],
        r"
        push rax
        .irp number, 2, 28; mov edi, \number; mov rsi, [rip + \print]; call [rip + \signal]; .endr
        xor edi, edi; call [rip + \sigsetmask]
        call [rip + \getpid]; mov edi, eax; call [rip + \print]
        call [rip + \getchar]; pop rax; mov eax, 5; ret"
    );
    pair.start(main);
    exit_as(pair.supervisor.wait().unwrap().status)
}

struct Running {
    command: Child,
    lines: Lines<BufReader<ChildStdout>>,
    controller: Pid,
    program: Pid,
}

impl Running {
    /// `prelude` is shell code that sets the state which the command starts in.
    fn start(prelude: &str) -> Self {
        if env::var_os(ROLE).is_some() {
            stand_in();
        }
        // Blocking keeps signals from the test runner's main thread, which a real command does not have.
        let mut command = Command::new("/bin/sh")
            .args(["-c", &format!("{prelude} exec env --block-signal=INT,WINCH \"$@\""), "sh"])
            .arg(env::current_exe().unwrap())
            .args(["--exact", thread::current().name().unwrap()])
            .env(ROLE, "1")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let lines = BufReader::new(command.stdout.take().unwrap()).lines();
        let controller = Pid::from_raw(command.id() as i32);
        let mut running = Self { command, lines, controller, program: controller };
        running.program = Pid::from_raw(running.next_number().unwrap());
        running
    }

    fn next_number(&mut self) -> Option<i32> {
        self.lines.find_map(|line| line.unwrap().strip_prefix("saw ")?.parse().ok())
    }

    /// Also checks that no process is left holding standard output.
    fn finish(mut self) -> std::process::ExitStatus {
        assert_eq!(self.next_number(), None);
        self.command.wait().unwrap()
    }

    fn let_it_exit(mut self) {
        self.command.stdin.as_mut().unwrap().write_all(b"x").unwrap();
        assert_eq!(self.finish().code(), Some(5));
    }
}

fn is_stopped(process: Pid) -> bool {
    fs::read_to_string(format!("/proc/{process}/stat")).unwrap().contains(") T ")
}

#[test]
fn a_signal_arrives_once_whether_sent_to_the_command_or_to_its_group() {
    let mut running = Running::start("");
    for _ in 0..40 {
        for send in [kill::<Signal>, killpg::<Signal>, killpg::<Signal>] {
            send(running.controller, Signal::SIGINT).unwrap();
            assert_eq!(running.next_number(), Some(libc::SIGINT));
        }
        // A second copy would be relayed ahead of this.
        kill(running.controller, Signal::SIGWINCH).unwrap();
        assert_eq!(running.next_number(), Some(libc::SIGWINCH));
    }
    running.let_it_exit();
}

#[test]
fn a_fatal_signal_to_either_process_ends_both_by_that_signal() {
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGKILL, Signal::SIGSEGV] {
        for to_program in [true, false] {
            if signal == Signal::SIGSEGV && !to_program {
                continue;
            }
            let running = Running::start("ulimit -c 0;");
            kill(if to_program { running.program } else { running.controller }, signal).unwrap();
            assert_eq!(running.finish().signal(), Some(signal as i32));
        }
    }
}

#[test]
fn the_command_stops_and_continues_with_the_program() {
    let running = Running::start("");
    for send in [kill::<Signal>, killpg::<Signal>] {
        send(running.controller, Signal::SIGTSTP).unwrap();
        eventually(|| is_stopped(running.controller) && is_stopped(running.program));
        send(running.controller, Signal::SIGCONT).unwrap();
        eventually(|| !is_stopped(running.controller) && !is_stopped(running.program));
    }
    running.let_it_exit();
}

#[test]
fn the_program_starts_with_the_commands_ignored_signals_and_descriptors() {
    let running = Running::start("trap '' HUP PIPE; exec 2>&- 7</dev/null;");
    kill(running.controller, Signal::SIGHUP).unwrap();
    kill(running.program, Signal::SIGPIPE).unwrap();
    let is_open = |descriptor| fs::exists(format!("/proc/{}/fd/{descriptor}", running.program)).unwrap();
    assert_eq!([2, 3, 7].map(is_open), [false, false, true]);
    running.let_it_exit();
}
