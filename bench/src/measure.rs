//! Measures one run of a command, and checks what it prints.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::{Result, far, memory};

const TIME_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    /// From starting the command until it has ended and nothing holds its output open.
    Milliseconds,
    /// The sum of the peak resident sizes of all its processes. Pages that they share count once for each.
    Mebibytes,
    /// How often a run on a far executor waited for the other side.
    RoundTrips,
}

/// Fails unless the command succeeds and prints `expected`.
pub fn measure(mut command: Command, quantity: Quantity, expected: &str) -> Result<f64> {
    command.stdin(Stdio::null());
    if quantity == Quantity::Mebibytes {
        command = memory::behind_gate(&command);
    }
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let (running, watched) = mpsc::channel();
    thread::spawn(move || enforce_time_limit(&watched));

    let start = Instant::now();
    let mut child =
        command.spawn().map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))?;
    let process = Pid::from_raw(child.id() as i32);
    running.send(process)?;
    let tracer = child.stdin.take().map(|gate| thread::spawn(move || memory::trace(process, gate)));
    let output = child.wait_with_output()?;
    let elapsed = start.elapsed();
    let kibibytes = tracer.map(|tracer| tracer.join().expect("the tracer does not panic"));

    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{}: {:.200}", output.status, complaint.lines().next().unwrap_or_default()).into());
    }
    if output.stdout != expected.as_bytes() {
        return Err("its output differs from the native build's".into());
    }
    Ok(match kibibytes {
        Some(kibibytes) => kibibytes.map_err(|error| format!("cannot trace it: {error}"))? as f64 / 1024.0,
        None if quantity == Quantity::RoundTrips => far::round_trips(&String::from_utf8_lossy(&output.stderr))?,
        None => elapsed.as_secs_f64() * 1e3,
    })
}

/// Ends the process group that `running` names, unless the channel closes in time.
fn enforce_time_limit(running: &Receiver<Pid>) {
    if let Ok(group) = running.recv()
        && running.recv_timeout(TIME_LIMIT) == Err(RecvTimeoutError::Timeout)
    {
        // It may have ended by itself just now.
        let _ = killpg(group, Signal::SIGKILL);
    }
}

/// Calls `action` with this thread, and so whatever it starts, confined to `cores` of the cores that it has.
pub fn with_cores<T>(cores: Option<usize>, action: impl FnOnce() -> Result<T>) -> Result<T> {
    let Some(cores) = cores else { return action() };
    let this_thread = Pid::from_raw(0);
    let (all, mut some) = (sched_getaffinity(this_thread)?, CpuSet::new());
    let chosen: Vec<_> = (0..CpuSet::count()).filter(|&core| all.is_set(core) == Ok(true)).take(cores).collect();
    if chosen.len() < cores {
        return Err(format!("this machine does not offer {cores} cores").into());
    }
    chosen.into_iter().try_for_each(|core| some.set(core))?;
    sched_setaffinity(this_thread, &some)?;
    let outcome = action();
    sched_setaffinity(this_thread, &all)?;
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        command
    }

    #[test]
    fn only_a_run_with_the_right_output_and_status_counts() {
        let time = |script| measure(shell(script), Quantity::Milliseconds, "right\n");
        assert!(time("sleep 0.05; echo right").unwrap() >= 50.0);
        assert!(time("echo wrong").is_err() && time("echo right; exit 1").is_err());
    }

    #[test]
    fn memory_is_summed_over_all_processes() {
        let script = "for n in 1 2; do dd if=/dev/zero of=/dev/null bs=32M count=1 & done; wait";
        let mebibytes = measure(shell(script), Quantity::Mebibytes, "").unwrap();
        assert!((64.0..96.0).contains(&mebibytes), "{mebibytes}");
    }

    #[test]
    fn a_confined_run_sees_one_core() {
        with_cores(Some(1), || measure(shell("nproc"), Quantity::Milliseconds, "1\n")).unwrap();
    }
}
