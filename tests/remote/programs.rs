//! The files of `tests/programs` behave over TCP as their native builds do, pushed and pulled.
//! All but a sample need `--ignored`.

use std::path::Path;

use crate::machine::Machine;
use crate::native::{build, visible};
use crate::server::Server;
use crate::support::{Outcome, Scratch, finish, trial_per_file};

const SAMPLE: [&str; 8] = [
    "cxx-exceptions-rethrow.cpp",
    "dies-by-segv.c",
    "first-call-after-fork.c",
    "first-call-thread-race.c",
    "hot-loop-shapes.c",
    "process-looks-native.c",
    "rust-process-exit.rs",
    "thread-local-large.c",
];

/// The second finds its code in the cache.
const RUNS: [&str; 4] = ["O2.bc", "O2.bc", "--tier=stress O0.bc", "O2.o"];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    let mark = |trial: libtest_mimic::Trial| {
        let is_sampled = SAMPLE.iter().any(|name| trial.name().ends_with(name));
        trial.with_ignored_flag(!is_sampled)
    };
    trial_per_file("programs", matches_native_build).into_iter().map(mark).collect()
}

fn matches_native_build(source: &Path) {
    let ((here, native), machine) = (build(source), Machine::listening(""));
    for words in RUNS {
        let outcome = finish(&mut machine.run(&here, words));
        assert_eq!(visible(&outcome), visible(&native), "{words}: {outcome:?}");
    }
    machine.falls_idle();
    matches_when_pulled(source, &here, &native);
}

fn matches_when_pulled(source: &Path, here: &Scratch, native: &Outcome) {
    let (server, is_rust) = (Server::start(""), source.extension().is_some_and(|extension| extension == "rs"));
    let libraries = is_rust.then(|| rust_library(here));
    // The second finds its code on the server.
    for file in ["O2.bc", "O2.bc", "O0.bc", "O2.o"] {
        let mut client = server.client(here, "");
        let outcome = finish(client.args(libraries.iter().flat_map(|path| ["--dlopen", path])).arg(file));
        let needs_assembler = file != "O2.o" && outcome.stderr.contains("the assembler");
        if needs_assembler {
            assert!(std::fs::read_to_string(source).unwrap().contains("asm"), "{outcome:?}");
            outcome.exits(1);
        } else {
            assert_eq!(visible(&outcome), visible(native), "pulled {file}: {outcome:?}");
        }
    }
    server.falls_idle();
}

/// A server looks for no library on its own machine, so the client names it.
fn rust_library(here: &Scratch) -> String {
    let folder = finish(here.command("rustc").arg("--print=target-libdir")).stdout;
    let mut paths =
        std::fs::read_dir(folder.trim_end()).unwrap().map(|file| file.unwrap().path().display().to_string());
    paths.find(|path| path.contains("/libstd-") && path.ends_with(".so")).unwrap()
}
