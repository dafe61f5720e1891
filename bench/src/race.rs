//! Runs one program under each of a table's runners in turn, so that a machine's drift falls on all alike.

use std::time::{Duration, Instant};

use crate::corpus::Program;
use crate::far::FarMachine;
use crate::measure::{measure, with_cores};
use crate::runners::{Runner, Tools};
use crate::tables::Table;
use crate::{Result, read};

/// A runner that has taken this long gets no more runs: slow ones vary little.
const ENOUGH: Duration = Duration::from_secs(6);
/// The first run fills the cache, and the second what the first left unfinished.
const WARMING_RUNS: usize = 2;

/// Each runner's median, or `None` if any of its runs failed. One that cannot take the program is left out.
pub type Figures = Vec<(Runner, Option<f64>)>;

struct Entrant {
    runner: Runner,
    samples: Option<Vec<f64>>,
    spent: Duration,
}

pub fn race(table: &Table, program: &Program, tools: &Tools, runs: u32) -> Result<Figures> {
    let expected = read(&program.file(&format!("{}.out", table.work)))?;
    let caches = tempfile::tempdir()?;
    let attempt = |runner: Runner, cache: &str| {
        let machine = match runner {
            Runner::FarjitFar | Runner::FarjitFarWarm | Runner::Push => Some(FarMachine::start(&tools.farjit)?),
            Runner::Pull => Some(FarMachine::server(&tools.farjit)?),
            _ => None,
        };
        let (_proxy, route) = machine.as_ref().map(|machine| machine.route(runner.is_far())).unwrap_or_default();
        let mut command = tools.command(runner, program, table.form, &route);
        command.env("WORK", table.work).env("FARJIT_CACHE_DIR", caches.path().join(cache));
        with_cores(runner.cores(), || measure(command, table.quantity, &expected))
    };
    let run = |runner: Runner, cache: &str| {
        let outcome = attempt(runner, cache);
        outcome.inspect_err(|error| eprintln!("{} fails under {}: {error}", program.name, runner.heading())).ok()
    };

    let enter = |runner: Runner| {
        let is_ready = !runner.is_warm() || (0..WARMING_RUNS).all(|_| run(runner, "warm").is_some());
        Entrant { runner, samples: is_ready.then(Vec::new), spent: Duration::ZERO }
    };
    let runners = tools.available(table.runners).into_iter().filter(|runner| runner.takes(program));
    let mut entrants: Vec<_> = runners.map(enter).collect();
    for turn in 0..runs {
        for (index, entrant) in entrants.iter_mut().enumerate() {
            let Some(samples) = entrant.samples.as_mut().filter(|_| entrant.spent < ENOUGH) else { continue };
            let cache = if entrant.runner.is_warm() { "warm".into() } else { format!("{turn}-{index}") };
            let start = Instant::now();
            match run(entrant.runner, &cache) {
                Some(sample) => samples.push(sample),
                None => entrant.samples = None,
            }
            entrant.spent += start.elapsed();
        }
    }
    Ok(entrants.into_iter().map(|entrant| (entrant.runner, entrant.samples.map(median))).collect())
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    f64::midpoint(samples[(samples.len() - 1) / 2], samples[samples.len() / 2])
}
