//! `farjit check`.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use farjit::{Jit, Namespace, Result};

use crate::compiling::DEFAULT_LEVEL;
use crate::{input, report};

#[derive(Args)]
pub struct Check {
    /// IR text or bitcode, an object, an archive, or C, C++ or Rust source; - for standard input
    file: PathBuf,
}

pub fn check(arguments: &Check) -> Result<ExitCode> {
    let input = input::read(&arguments.file, Namespace::MAIN, DEFAULT_LEVEL, &farjit::Options::default())?;
    // The executor runs nothing, but says what the target is.
    let faults = Jit::builder().check(&input)?;
    faults.iter().for_each(report);
    match faults.len() {
        0 => return Ok(ExitCode::SUCCESS),
        1 => {}
        count => report(format_args!("{}: {count} faults", input.name)),
    }
    Ok(ExitCode::FAILURE)
}
