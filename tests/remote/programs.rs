//! The files of `tests/programs` behave over TCP as their native builds do. All but a sample need `--ignored`.

use std::path::Path;

use crate::machine::Machine;
use crate::native::{build, visible};
use crate::support::{finish, trial_per_file};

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
}
