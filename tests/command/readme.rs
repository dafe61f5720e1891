//! The README's commands. Its Rust code is a doc test.

use std::path::Path;
use std::{env, fs, os};

use crate::support::{Scratch, finish, test_path};

trials![the_commands_print_what_is_shown];

fn the_commands_print_what_is_shown() {
    let scratch = Scratch::new();
    os::unix::fs::symlink(test_path("../examples"), scratch.path("examples")).unwrap();
    let programs = Path::new(env!("CARGO_BIN_EXE_farjit")).with_file_name("");
    let path = env::join_paths([programs].into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap()))).unwrap();

    let readme = fs::read_to_string(test_path("../README.md")).unwrap();
    let transcript = readme.split("```").find_map(|block| block.strip_prefix("console\n$ ")).unwrap();
    for step in transcript.split("$ ") {
        let (command, output) = step.split_once('\n').unwrap();
        finish(scratch.command("sh").args(["-c", command]).env("PATH", &path)).exits(0).prints(output);
    }
}
