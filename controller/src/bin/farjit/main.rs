//! The `farjit` command.

mod arguments;
mod mapping;
mod spelling;

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use farjit::{Error, Jit, Namespace, Options, Result, Source};
use farjit_executor::{Launch, LocalSupervisor, exit_as};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use self::arguments::{Command, Run};

fn main() -> ExitCode {
    start_logging();
    let result = match Command::read() {
        Command::Run(arguments) => run(&arguments),
        Command::Check { file } => check(&file),
    };
    result.unwrap_or_else(|error| {
        report(&error);
        ExitCode::FAILURE
    })
}

fn run(arguments: &Run) -> Result<ExitCode> {
    // Reading may wait for a terminal or a compiler, and until it is done Ctrl-C is for this process.
    let read = |(path, namespace)| Ok((path, read(path, arguments.level)?, namespace));
    let files = arguments.files().map(read).collect::<Result<Vec<_>>>()?;

    let launch = Launch { args: arguments.argv(), relay_signals: true, ..Launch::default() };
    let mut jit = Jit::new(LocalSupervisor::spawn(launch)?, &arguments.dlopen, arguments.options())?;
    for (path, source, namespace) in files {
        jit.add(&name(path), source, namespace)?;
    }
    let finished = jit.run(&arguments.entry_function, |error| report(error))?;
    if arguments.stats {
        let _ = io::stderr().write_all(finished.stats().to_string().as_bytes());
    }
    exit_as(finished.status)
}

fn check(path: &Path) -> Result<ExitCode> {
    let source = read(path, arguments::DEFAULT_LEVEL)?;
    // The executor runs nothing, but says what the target is.
    let mut jit = Jit::new(LocalSupervisor::spawn(Launch::default())?, &[], Options::default())?;
    jit.add(&name(path), source, Namespace::MAIN)?;
    let faults = jit.check()?;
    faults.iter().for_each(report);
    match faults.len() {
        0 => return Ok(ExitCode::SUCCESS),
        1 => {}
        count => report(format_args!("{}: {count} faults", name(path))),
    }
    Ok(ExitCode::FAILURE)
}

fn read(path: &Path, level: u8) -> Result<Source> {
    let source = if path == "-" {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map(|_| Arc::new(bytes) as Source)
    } else if let Some(bitcode) = farjit::compile_source(path, level)? {
        Ok(Arc::new(bitcode) as Source)
    } else {
        mapping::read(path)
    };
    source.map_err(|error| Error::io(&format!("read {}", name(path)), error))
}

fn name(path: &Path) -> String {
    if path == "-" { "<stdin>".into() } else { path.display().to_string() }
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
