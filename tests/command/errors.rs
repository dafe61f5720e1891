//! Each file of `tests/errors` must be refused with status 1 and a clear message.
//!
//! Comments in the file say what to expect:
//! - `error: TEXT`, once or more: standard error holds this text.
//! - `command: WORDS`: what comes between `farjit` and the file. By default, `run`.
//! - `stdout: LINE`, for each line that the program prints before the error stops it.

use std::path::Path;

use crate::support::{Scratch, directives, finish, trial_per_file};

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trial_per_file("errors", is_refused)
}

fn is_refused(file: &Path) {
    let scratch = Scratch::new();
    let words = directives(file, "command").pop().unwrap_or("run".into());
    let outcome = finish(scratch.farjit(&words).arg(file));
    let messages = directives(file, "error");
    assert!(!messages.is_empty(), "the file names no error");
    let outcome = messages.iter().fold(outcome, |outcome, message| outcome.fails_with(message));
    assert!(!outcome.stderr.contains("panicked"), "{outcome:?}");
    assert_eq!(outcome.stdout.lines().collect::<Vec<_>>(), directives(file, "stdout"));
}
