//! Turns lli's way of writing a command line into the one that clap reads.
//!
//! A flag may have one dash or two, a switch may be given a truth value, and every word after the file belongs to
//! the program.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::{Arg, Command};

/// The words of `command`, respelled, and the words after its file, untouched.
pub fn normalise(command: &Command, words: impl IntoIterator<Item = OsString>) -> (Vec<OsString>, Vec<OsString>) {
    let mut words = words.into_iter();
    let mut ours = Vec::new();
    while let Some(word) = words.next() {
        if word == "--" {
            ours.push(word);
            ours.extend(words.next());
            break;
        }
        let Some(flag) = word.as_bytes().strip_prefix(b"-").filter(|flag| !flag.is_empty()) else {
            ours.push(word);
            break;
        };
        let flag = flag.strip_prefix(b"-").unwrap_or(flag);
        let mut parts = flag.splitn(2, |&byte| byte == b'=');
        let (name, value) = (parts.next().unwrap_or_default(), parts.next());
        let takes_value = find(command, name).map(|arg| arg.get_action().takes_values());
        match (takes_value, value) {
            (Some(true), None) => {
                let value = words.next();
                ours.push(spell(name, value.as_deref().map(OsStr::as_bytes)));
            }
            (Some(false), Some(b"true" | b"True" | b"TRUE" | b"1")) => ours.push(spell(name, None)),
            (Some(false), Some(b"false" | b"False" | b"FALSE" | b"0")) => {}
            _ => ours.push(spell(name, value)),
        }
    }
    (ours, words.collect())
}

fn find<'a>(command: &'a Command, name: &[u8]) -> Option<&'a Arg> {
    command.get_arguments().find(|arg| {
        let mut longs = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
        longs.any(|long| long.as_bytes() == name) || arg.get_short().is_some_and(|short| name == [short as u8])
    })
}

fn spell(name: &[u8], value: Option<&[u8]>) -> OsString {
    let mut word = OsString::from(if matches!(name, [_] | [b'O', _]) { "-" } else { "--" });
    word.push(OsStr::from_bytes(name));
    if let Some(value) = value {
        word.push("=");
        word.push(OsStr::from_bytes(value));
    }
    word
}
