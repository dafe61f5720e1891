//! The `farjit` command.

mod arguments;
mod cache;
mod check;
mod compiling;
mod confinement;
mod heap;
mod input;
mod keygen;
mod link;
mod mapping;
mod remote;
mod run;
mod spelling;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use self::arguments::Command;

fn main() -> ExitCode {
    heap::prepare();
    start_logging();
    let result = match Command::read() {
        Command::Run(arguments) => run::run(&arguments),
        Command::Check(arguments) => check::check(&arguments),
        Command::Keygen(arguments) => keygen::keygen(&arguments),
        Command::Cache(command) => cache::manage(&command),
    };
    result.unwrap_or_else(|error| {
        report(&error);
        ExitCode::FAILURE
    })
}

/// One write, so that the program's output does not break into it.
fn report(message: impl Display) {
    let _ = io::stderr().write_all(format!("farjit: {message}\n").as_bytes());
}

fn start_logging() {
    let Ok(filter) = std::env::var("FARJIT_LOG") else { return };
    match filter.parse::<Targets>() {
        Ok(filter) => {
            let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(tracing::Level::TRACE);
            let log = log.with_timer(tracing_subscriber::fmt::time::uptime()).finish().with(filter);
            let _ = tracing::subscriber::set_global_default(log);
        }
        Err(error) => report(format_args!("FARJIT_LOG is ignored: {error}")),
    }
}
