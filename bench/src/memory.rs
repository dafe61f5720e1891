//! The peak memory of a command's processes together.
//!
//! Each process is stopped as it exits, to read the peak that the kernel has kept. Sampling would miss most of a run
//! that takes a few milliseconds, and `wait4` gives only the largest process.

use std::collections::HashMap;
use std::fs;
use std::process::{ChildStdin, Command, Stdio};

use nix::errno::Errno;
use nix::sys::ptrace::{self, Event, Options};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

/// A shell that starts `command` once its standard input closes, so that tracing can begin first.
pub fn behind_gate(command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"read _; "$@"; exit"#, "sh"]).arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?)))).stdin(Stdio::piped());
    shell
}

/// Opens the gate, and returns the sum of the peak resident sizes of the shell's descendants in KiB. The calling
/// thread must have no children of its own.
pub fn trace(shell: Pid, gate: ChildStdin) -> nix::Result<u64> {
    let births = Options::PTRACE_O_TRACEFORK | Options::PTRACE_O_TRACEVFORK | Options::PTRACE_O_TRACECLONE;
    ptrace::seize(shell, births | Options::PTRACE_O_TRACEEXIT)?;
    drop(gate);
    let mut peaks = HashMap::new();
    loop {
        let resumed = match waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD)) {
            Err(Errno::ECHILD) => return Ok(peaks.values().sum()),
            Err(error) => return Err(error),
            // The shell's one event is that it starts the command.
            Ok(WaitStatus::PtraceEvent(thread, ..)) if thread == shell => ptrace::detach(thread, None),
            Ok(WaitStatus::PtraceEvent(thread, _, event)) => {
                if event == Event::PTRACE_EVENT_EXIT as i32 {
                    peaks.extend(process_and_peak(thread));
                }
                ptrace::cont(thread, None)
            }
            Ok(WaitStatus::Stopped(thread, signal)) => ptrace::cont(thread, signal),
            Ok(_) => Ok(()),
        };
        // A stopped thread dies if another ends their process.
        if resumed != Err(Errno::ESRCH) {
            resumed?;
        }
    }
}

pub fn process_and_peak(thread: Pid) -> Option<(u64, u64)> {
    let status = fs::read_to_string(format!("/proc/{thread}/status")).ok()?;
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
    field("Tgid:").zip(field("VmHWM:"))
}
