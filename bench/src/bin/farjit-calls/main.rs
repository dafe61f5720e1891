//! Times one job with the library, and prints the microseconds that each step took. Given an interface, a file and
//! its libraries instead, it runs that program.
//!
//! It is a program apart from the benchmark because, like any client, it is its own executor.
//! `peers/orc-calls.cpp` does the same jobs with ORC.
#![deny(unsafe_code)]

mod calls;
mod incremental;
mod modules;
mod plugins;
mod programs;
// Links to the files of the `toy_language` example.
mod parse;
mod translate;

use std::time::Instant;

use farjit::{Error, Jit, Result};

use self::modules::InProcess;

type Job = fn() -> Result<f64>;

const JOBS: &[(&str, Job)] = &[
    ("call", calls::call),
    ("callback", calls::callback),
    ("idle", calls::after_idling),
    ("module", calls::add_call_remove),
    ("write", calls::write),
    ("start", calls::start_and_stop),
    ("first-result", calls::first_result),
    ("plugin-call", plugins::call),
    ("plugin-instance", plugins::fresh_instance),
    ("repl", incremental::repl_call),
    ("100th", || incremental::nth_module(100)),
    ("10000th", || incremental::nth_module(10_000)),
    ("one-function", modules::one_function::<Jit>),
    ("one-function-in-process", modules::one_function::<InProcess>),
    ("many-functions", modules::many_functions::<Jit>),
    ("many-functions-in-process", modules::many_functions::<InProcess>),
    ("hot-function", modules::hot_function::<Jit>),
    ("hot-function-in-process", modules::hot_function::<InProcess>),
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if let [interface, file, libraries @ ..] = &arguments[..] {
        return programs::run(interface, file, libraries);
    }
    let name = arguments.concat();
    let (_, job) =
        JOBS.iter().find(|job| job.0 == name).ok_or_else(|| Error::host(format!("there is no job `{name}`")))?;
    println!("{}", job()?);
    Ok(())
}

fn microseconds(step: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    step()?;
    Ok(start.elapsed().as_secs_f64() * 1e6)
}

/// The mean of `count` steps, after one that is not timed.
fn mean(count: i32, mut step: impl FnMut(i32) -> Result<()>) -> Result<f64> {
    step(count)?;
    Ok(microseconds(|| (0..count).try_for_each(step))? / f64::from(count))
}
