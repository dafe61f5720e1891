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

pub struct Lines {
    terminal: Option<Terminal>,
    /// The rest of what was last read, such as a paste.
    waiting: VecDeque<String>,
}

struct Terminal {
    editor: DefaultEditor,
    history: Option<PathBuf>,
}

impl Lines {
    pub fn open() -> io::Result<Self> {
        if !io::stdin().is_terminal() {
            return Ok(Self { terminal: None, waiting: VecDeque::new() });
        }
        let config = Config::builder().auto_add_history(true).max_history_size(1000).map_err(io::Error::other)?;
        let mut editor = DefaultEditor::with_config(config.build()).map_err(io::Error::other)?;
        // A session without its history is still a session.
        let history = history_file();
        history.iter().for_each(|file| _ = editor.load_history(file));
        Ok(Self { terminal: Some(Terminal { editor, history }), waiting: VecDeque::new() })
    }

    pub fn is_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    /// Whether the next line has to wait for a person.
    pub fn would_prompt(&self) -> bool {
        self.is_terminal() && self.waiting.is_empty()
    }

    pub fn next(&mut self, prompt: &str) -> io::Result<Line> {
        if self.waiting.is_empty() {
            match self.terminal.as_mut().map_or_else(read_plain, |terminal| terminal.read(prompt))? {
                Line::Text(text) => self.waiting.extend(text.lines().flat_map(|it| it.split('\r')).map(String::from)),
                other => return Ok(other),
            }
        }
        Ok(Line::Text(self.waiting.pop_front().unwrap_or_default()))
    }

    /// Drops what is left of a paste.
    pub fn cancel(&mut self) {
        if self.is_terminal() {
            self.waiting.clear();
        }
    }
}

fn read_plain() -> io::Result<Line> {
    let mut line = Vec::new();
    let length = io::stdin().lock().read_until(b'\n', &mut line)?;
    Ok(if length == 0 { Line::End } else { Line::Text(String::from_utf8_lossy(line.trim_ascii_end()).into()) })
}

impl Terminal {
    fn read(&mut self, prompt: &str) -> io::Result<Line> {
        match self.editor.readline(prompt) {
            Ok(text) => Ok(Line::Text(text)),
            Err(ReadlineError::Interrupted) => Ok(Line::Cancelled),
            Err(ReadlineError::Eof) => Ok(Line::End),
            Err(ReadlineError::Io(error)) if error.kind() == io::ErrorKind::InvalidData => Ok(Line::Cancelled),
            Err(error) => Err(io::Error::other(error)),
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
