//! One `farjit serve`: a fleet of clients at once, and a single client far away.

use std::process::Command;
use std::thread;
use std::time::Instant;

use nix::unistd::Pid;

use crate::corpus::Program;
use crate::far::FarMachine;
use crate::measure::{Quantity, measure};
use crate::race::median;
use crate::report::{print_row, rounded};
use crate::runners::{Runner, Tools};
use crate::{Result, read};

pub const NAME: &str = "server";

const CLIENTS: usize = 200;
/// A fleet takes seconds, and is itself an average.
const MOST_FLEETS: u32 = 3;

/// One program's short job.
struct Job<'a> {
    program: &'a Program,
    tools: &'a Tools,
    expected: String,
}

pub fn print_tables(programs: &[Program], tools: &Tools, runs: u32) -> Result<()> {
    let job = |program| Ok(Job { program, tools, expected: read(&program.file("short.out"))? });
    let jobs = programs.iter().map(job).collect::<Result<Vec<_>>>()?;
    let title = format!("{CLIENTS} short jobs at once, with their server on the same cores");
    let headings = ["native", "farjit run, empty cache", "new server", "warm server", "server's peak, MiB"];
    table((&title, "jobs a second"), headings, &jobs, runs.min(MOST_FLEETS), Job::fleets)?;
    let title = "Short jobs from a server a round trip of 10 ms away, against lli on one machine";
    table((title, "ms"), ["new server", "warm server", Runner::LliO0.heading()], &jobs, runs, Job::far_runs)
}

fn table<'a, const N: usize>(
    (title, unit): (&str, &str),
    headings: [&str; N],
    jobs: &[Job<'a>],
    runs: u32,
    sample: impl Fn(&Job<'a>) -> Result<[Option<f64>; N]>,
) -> Result<()> {
    println!("\n### {title}\n");
    print_row(unit, headings.into_iter().map(String::from));
    println!("|---|{}", "--:|".repeat(N));
    for job in jobs {
        let samples = (0..runs).map(|_| sample(job)).collect::<Result<Vec<_>>>()?;
        let column = |index: usize| samples.iter().map(|sample| sample[index]).collect::<Option<_>>().map(median);
        print_row(&job.program.name, (0..N).map(|index| column(index).map_or("fails".into(), rounded)));
    }
    Ok(())
}

impl Job<'_> {
    fn time(&self, mut command: Command) -> Result<f64> {
        command.env("WORK", "short");
        measure(command, Quantity::Milliseconds, &self.expected)
    }

    fn local(&self, runner: Runner) -> Result<f64> {
        let (cache, mut command) = (tempfile::tempdir()?, self.tools.command(runner, self.program, "bc", &[]));
        command.env("FARJIT_CACHE_DIR", cache.path());
        self.time(command)
    }

    fn pull(&self, server: &FarMachine, is_far: bool) -> Result<f64> {
        let (_proxy, route) = server.route(is_far);
        self.time(self.tools.command(Runner::Pull, self.program, "bc", &route))
    }

    fn fleets(&self) -> Result<[Option<f64>; 5]> {
        let native = per_second(|| self.local(Runner::Native))?;
        let alone = per_second(|| self.local(Runner::Farjit))?;
        let server = FarMachine::server(&self.tools.farjit)?;
        let (cold, warm) = (per_second(|| self.pull(&server, false))?, per_second(|| self.pull(&server, false))?);
        Ok([native, alone, cold, warm, peak_mebibytes(server.pid())?].map(Some))
    }

    fn far_runs(&self) -> Result<[Option<f64>; 3]> {
        let server = FarMachine::server(&self.tools.farjit)?;
        Ok([Some(self.pull(&server, true)?), Some(self.pull(&server, true)?), self.local(Runner::LliO0).ok()])
    }
}

/// Starts all the runs at once. Each must be right.
fn per_second(run: impl Fn() -> Result<f64> + Sync) -> Result<f64> {
    let (start, run) = (Instant::now(), || run().map_err(|error| error.to_string()));
    thread::scope(|scope| {
        let runs: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(run)).collect();
        runs.into_iter().try_for_each(|run| run.join().expect("a run does not panic").map(drop))
    })?;
    Ok(CLIENTS as f64 / start.elapsed().as_secs_f64())
}

fn peak_mebibytes(pid: u32) -> Result<f64> {
    let (_, kibibytes) = crate::memory::process_and_peak(Pid::from_raw(pid as i32)).ok_or("the server has gone")?;
    Ok(kibibytes as f64 / 1024.0)
}
