//! `farjit repl`. `docs/repl.md` describes it.

mod call;
mod commands;
mod interrupts;
mod lines;
mod output;
mod pieces;
mod session;
mod show;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Args;
use farjit::{Error, Input, Result};
use farjit_ir::passes::incremental::Origin;

use self::commands::Flow;
use self::lines::{Line, Lines};
use self::pieces::Pieces;
use self::session::{Content, Session};
use crate::compiling::Compiling;
use crate::report;

#[derive(Args)]
pub struct Repl {
    /// Files to load first, as with :load
    files: Vec<PathBuf>,
    #[command(flatten)]
    compiling: Compiling,
}

/// Why one input came to nothing. The REPL goes on.
type Failure = Box<dyn std::error::Error>;
type Outcome<T = ()> = Result<T, Failure>;

pub fn repl(arguments: &Repl) -> Result<ExitCode> {
    let unreadable = |error| Error::io("read standard input", error);
    let mut lines = Lines::open().map_err(unreadable)?;
    let mut session = Session::start(&arguments.compiling, lines.is_terminal())?;
    if lines.is_terminal() {
        session.output.line("Type LLVM IR, or :help for the commands.");
    }
    for file in &arguments.files {
        tell(commands::load(&mut session, file));
    }
    let (mut pieces, mut typed) = (Pieces::default(), 0);
    while !session.output.is_broken() {
        session.output.end_line();
        let line = lines.next(if pieces.is_open() { "   ...> " } else { "farjit> " }).map_err(unreadable)?;
        let command = match &line {
            Line::Text(text) => text.trim_start().strip_prefix(':'),
            Line::End => Some("quit"),
            Line::Cancelled => {
                pieces = Pieces::default();
                continue;
            }
        };
        if let (None, Line::Text(text)) = (command, &line) {
            pieces.add_line(text);
        }
        if command.is_some() || (lines.would_prompt() && !pieces.is_open()) {
            for text in session.jit().with_scope(|scope| pieces.modules(scope)) {
                typed += 1;
                tell(session.add(Content::Ir(Input::new(&format!("input {typed}"), text), Origin::Typed)));
            }
        }
        match command.map(|command| commands::run(&mut session, command)) {
            Some(Ok(Flow::Quit)) => break,
            Some(Err(failure)) => report(failure),
            Some(Ok(Flow::Continue)) | None => {}
        }
        if session.take_interruption() {
            lines.cancel();
        }
    }
    tell(session.finish());
    Ok(ExitCode::SUCCESS)
}

fn tell(outcome: Outcome) {
    outcome.unwrap_or_else(report);
}
