//! Measures one run of a command, and checks what it prints.

use std::collections::HashMap;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::Result;

const TIME_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    /// From starting the command until it has ended and nothing holds its output open.
    Milliseconds,
    /// The sum of the peak resident sizes of all its processes. Pages that they share count once for each.
    Mebibytes,
}

/// Fails unless the command succeeds and prints `expected`.
pub fn measure(mut command: Command, quantity: Quantity, expected: &str) -> Result<f64> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let (running, watched) = mpsc::channel();
    let watcher = thread::spawn(move || watch(&watched, quantity));
    let start = Instant::now();
    let child = command.spawn().map_err(|error| format!("cannot run {}: {error}", command.get_program().display()))?;
    running.send(child.id())?;
    let output = child.wait_with_output()?;
    let elapsed = start.elapsed();
    drop(running);
    let kibibytes = watcher.join().expect("the watcher does not panic");

    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{}: {:.200}", output.status, complaint.lines().next().unwrap_or_default()).into());
    }
    if output.stdout != expected.as_bytes() {
        return Err("its output differs from the native build's".into());
    }
    Ok(match quantity {
        Quantity::Milliseconds => elapsed.as_secs_f64() * 1e3,
        Quantity::Mebibytes => kibibytes as f64 / 1024.0,
    })
}

/// Follows the process that `running` names until the channel closes, and ends its group at the time limit. Returns
/// the peak memory in KiB if that is wanted; looking disturbs the timing, so no run gives both.
fn watch(running: &Receiver<u32>, quantity: Quantity) -> u64 {
    let Ok(root) = running.recv() else { return 0 };
    let (deadline, mut peaks) = (Instant::now() + TIME_LIMIT, HashMap::new());
    while quantity == Quantity::Mebibytes && Instant::now() < deadline && running.try_recv() == Err(TryRecvError::Empty)
    {
        note_peaks(root, &mut peaks);
    }
    if running.recv_timeout(deadline.saturating_duration_since(Instant::now())) == Err(RecvTimeoutError::Timeout) {
        // It may have ended by itself just now.
        let _ = killpg(Pid::from_raw(root as i32), Signal::SIGKILL);
    }
    peaks.values().sum()
}

/// The kernel keeps each process's peak, so only growth after the last look is missed. The latest figure replaces
/// earlier ones, because a child shows its parent's until it calls `exec`.
fn note_peaks(root: u32, peaks: &mut HashMap<u32, u64>) {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let mut pending = vec![root];
    while let Some(process) = pending.pop() {
        let status = read(format!("/proc/{process}/status").into());
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")?.trim().parse().ok());
        peaks.extend(peak.map(|peak: u64| (process, peak)));
        for thread in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            pending.extend(read(thread.path().join("children")).split_whitespace().flat_map(str::parse::<u32>));
        }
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
        // Each `dd` fills its buffer, and then blocks on the pipe until `sleep` ends.
        let script = "for n in 1 2; do dd if=/dev/zero bs=32M count=1 | sleep 1 & done; wait";
        let mebibytes = measure(shell(script), Quantity::Mebibytes, "").unwrap();
        assert!((64.0..96.0).contains(&mebibytes), "{mebibytes}");
    }

    #[test]
    fn a_confined_run_sees_one_core() {
        with_cores(Some(1), || measure(shell("nproc"), Quantity::Milliseconds, "1\n")).unwrap();
    }
}
