//! The command line. `docs/command-line.md` describes it.

use std::path::Path;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::{cache, check, keygen, run, serve, spelling};

/// Runs LLVM IR and native objects, compiling each function when it is wanted, in a process of their own
#[derive(Parser)]
#[command(name = "farjit", version, propagate_version = true)]
pub enum Command {
    /// Run a program
    #[command(args_override_self = true)]
    Run(Box<run::Run>),
    /// Verify a whole file, and list whatever in it farjit cannot run
    Check(check::Check),
    /// Compile for executors that dial in
    Serve(Box<serve::Serve>),
    /// Make identities for a controller, a server and an executor, which trust each other
    Keygen(keygen::Keygen),
    /// Look after the cache of compiled code
    #[command(subcommand)]
    Cache(cache::CacheCommand),
}

impl Command {
    /// Reads this process's command line, and exits if it is wrong or asks for help.
    pub fn read() -> Self {
        let mut words = std::env::args_os().peekable();
        let program = words.next().unwrap_or_default();
        let name = Path::new(&program).file_name().unwrap_or_default().to_string_lossy();
        let is_lli = name == "lli" || name.starts_with("lli-");

        let grammar = Self::command();
        let (words, args) = match grammar.find_subcommand("run") {
            Some(run) if is_lli || words.next_if(|word| word == "run").is_some() => {
                let (flags, args) = spelling::normalise(run, words);
                ([vec![program, "run".into()], flags].concat(), args)
            }
            _ => (std::iter::once(program).chain(words).collect(), Vec::new()),
        };
        let matches = grammar.try_get_matches_from(words).unwrap_or_else(|error| exit(&error));
        let mut command = Self::from_arg_matches(&matches).unwrap_or_else(|error| exit(&error));
        if let (Self::Run(run), Some((_, matches))) = (&mut command, matches.subcommand()) {
            run.complete(args, matches);
        }
        command
    }
}

/// As under lli, a wrong command line gives status 1.
fn exit(error: &clap::Error) -> ! {
    let _ = error.print();
    std::process::exit(error.use_stderr().into())
}
