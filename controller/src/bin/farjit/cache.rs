//! `farjit cache`.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Subcommand;
use farjit::{Cache, Error, Result, Usage};

#[derive(Subcommand)]
pub enum CacheCommand {
    /// Say where the cache is and what it holds
    Info,
    /// Remove everything from the cache
    Clear,
}

pub fn manage(command: &CacheCommand) -> Result<ExitCode> {
    let no_folder = || Error::io("find the cache", io::Error::other("set FARJIT_CACHE_DIR, XDG_CACHE_HOME or HOME"));
    let cache = Cache::from_environment(None)?.ok_or_else(no_folder)?;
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
