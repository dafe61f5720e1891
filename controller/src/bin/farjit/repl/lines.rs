//! Where the REPL's input comes from: a line editor in a terminal, and otherwise plain lines.

use std::collections::VecDeque;
use std::env;
use std::fs;
use std::io::{self, BufRead, IsTerminal};
use std::path::PathBuf;

use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

pub enum Line {
    Text(String),
    /// Ctrl-C at the prompt.
    Cancelled,
    End,
}

pub enum Lines {
    Terminal(Box<Terminal>),
    Plain,
}

pub struct Terminal {
    editor: DefaultEditor,
    history: Option<PathBuf>,
    /// The rest of a paste.
    waiting: VecDeque<String>,
}

impl Lines {
    pub fn open() -> io::Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self::Plain);
        }
        let config = Config::builder().auto_add_history(true).max_history_size(1000).map_err(io::Error::other)?;
        let mut editor = DefaultEditor::with_config(config.build()).map_err(io::Error::other)?;
        // A session without its history is still a session.
        let history = history_file();
        history.iter().for_each(|file| _ = editor.load_history(file));
        Ok(Self::Terminal(Terminal { editor, history, waiting: VecDeque::new() }.into()))
    }

    pub fn is_terminal(&self) -> bool {
        matches!(self, Self::Terminal(_))
    }

    /// Whether the next line has to wait for a person.
    pub fn would_prompt(&self) -> bool {
        matches!(self, Self::Terminal(terminal) if terminal.waiting.is_empty())
    }

    pub fn next(&mut self, prompt: &str) -> io::Result<Line> {
        let Self::Terminal(terminal) = self else {
            let mut line = Vec::new();
            let length = io::stdin().lock().read_until(b'\n', &mut line)?;
            return Ok(if length == 0 {
                Line::End
            } else {
                Line::Text(String::from_utf8_lossy(line.trim_ascii_end()).into())
            });
        };
        if terminal.waiting.is_empty() {
            match terminal.editor.readline(prompt) {
                Ok(text) => terminal.waiting.extend(text.lines().map(String::from)),
                Err(ReadlineError::Interrupted) => return Ok(Line::Cancelled),
                Err(ReadlineError::Eof) => return Ok(Line::End),
                Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => {
                    return Ok(Line::Cancelled);
                }
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        Ok(Line::Text(terminal.waiting.pop_front().unwrap_or_default()))
    }

    /// Drops what is left of a paste.
    pub fn cancel(&mut self) {
        if let Self::Terminal(terminal) = self {
            terminal.waiting.clear();
        }
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if let Some(file) = &self.history {
            file.parent().iter().for_each(|folder| _ = fs::create_dir_all(folder));
            _ = self.editor.append_history(file);
        }
    }
}

fn history_file() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?.join("farjit/history"))
}
