//! `farjit completions`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Args, CommandFactory};
use clap_complete::Shell;
use farjit::{Error, Result};

use crate::arguments::Command;

#[derive(Args)]
pub struct Completions {
    /// The shell that is to read the script
    shell: Shell,
}

pub fn print(arguments: &Completions) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut Command::command(), "farjit", &mut script);
    io::stdout().write_all(&script).map_err(|error| Error::io("print the script", error))?;
    Ok(ExitCode::SUCCESS)
}
