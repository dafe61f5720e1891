//! The `farjit` command.

mod arguments;
mod heap;
mod mapping;
mod spelling;

use std::fmt::Display;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use farjit::{Cache, Error, Input, Jit, Namespace, Options, Result, Source, Usage};
use farjit_executor::{Launch, LocalSupervisor, exit_as};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;

use self::arguments::{CacheCommand, Command, Run};

fn main() -> ExitCode {
    heap::prepare();
    start_logging();
    let result = match Command::read() {
        Command::Run(arguments) => run(&arguments),
        Command::Check { file } => check(&file),
        Command::Cache(command) => manage_cache(&command),
    };
    result.unwrap_or_else(|error| {
        report(&error);
        ExitCode::FAILURE
    })
}

fn run(arguments: &Run) -> Result<ExitCode> {
    // Reading may wait for a terminal or a compiler, and until it is done Ctrl-C is for this process.
    let inputs = arguments.files().map(|(path, namespace)| input(path, namespace, arguments.level));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;

    let executor = LocalSupervisor::spawn(Launch { args: arguments.argv(), relay_signals: true, ..Launch::default() })?;
    let jit = Jit::new(executor, arguments.options());
    let finished = jit.run(&inputs, &arguments.dlopen, &arguments.entry_function, |error| report(error))?;
    if arguments.stats {
        let _ = io::stderr().write_all(finished.stats().to_string().as_bytes());
    }
    exit_as(finished.status)
}

fn check(path: &Path) -> Result<ExitCode> {
    let input = input(path, Namespace::MAIN, arguments::DEFAULT_LEVEL)?;
    // The executor runs nothing, but says what the target is.
    let faults = Jit::new(LocalSupervisor::spawn(Launch::default())?, Options::default()).check(&input)?;
    faults.iter().for_each(report);
    match faults.len() {
        0 => return Ok(ExitCode::SUCCESS),
        1 => {}
        count => report(format_args!("{}: {count} faults", input.name)),
    }
    Ok(ExitCode::FAILURE)
}

fn manage_cache(command: &CacheCommand) -> Result<ExitCode> {
    let no_folder = || Error::io("find the cache", io::Error::other("set FARJIT_CACHE_DIR, XDG_CACHE_HOME or HOME"));
    let cache = Cache::from_environment(None).ok_or_else(no_folder)?;
    let (Cache { folder, limit }, action) = (&cache, format!("use {}", cache.folder.display()));
    let done = match command {
        CacheCommand::Clear => cache.clear(),
        CacheCommand::Info => cache.usage().and_then(|Usage { programs, functions, bytes }| {
            let folder = folder.display();
            writeln!(
                io::stdout(),
                "folder: {folder}\nprograms: {programs}\nfunctions: {functions}\nbytes: {bytes}\nlimit: {limit}"
            )
        }),
    };
    done.map(|()| ExitCode::SUCCESS).map_err(|error| Error::io(&action, error))
}

fn input(path: &Path, namespace: Namespace, level: u8) -> Result<Input> {
    let name = if path == "-" { "<stdin>".into() } else { path.display().to_string() };
    let source = if path == "-" {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map(|_| Arc::new(bytes) as Source)
    } else if let Some(bitcode) = farjit::compile_source(path, level)? {
        Ok(Arc::new(bitcode) as Source)
    } else {
        mapping::read(path)
    };
    let source = source.map_err(|error| Error::io(&format!("read {name}"), error))?;
    Ok(Input { name, source, namespace })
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
