//! Each file of `tests/gc` must print its `stdout:` lines in every tier.
//!
//! A file is IR, or C or C++ that reaches the intrinsics through `tests/fixtures/collector.h`. An `oracle: CLANG` line
//! names a compiler whose native build must print the same.

use std::path::Path;

use crate::programs::MODES;
use crate::support::{Scratch, clang, directives, finish, trial_per_file};

/// The second leaves all inlining to farjit, which `-O0` forbids.
const FLAGS: [&str; 3] = ["-O0", "-O2 -Xclang -disable-llvm-passes", "-O2"];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trial_per_file("gc", prints_its_lines)
}

fn prints_its_lines(source: &Path) {
    let scratch = Scratch::new();
    let expected: String = directives(source, "stdout").iter().map(|line| format!("{line}\n")).collect();
    let forms = if source.extension().unwrap() == "ll" {
        vec![source.to_owned()]
    } else {
        let compile = |(index, flags): (usize, &&str)| {
            let (mut clang, output) = (scratch.command(clang()), scratch.path(&format!("{index}.bc")));
            clang.args(flags.split(' ')).args(["-c", "-emit-llvm"]);
            finish(clang.arg(source).arg("-o").arg(&output)).exits(0);
            output
        };
        FLAGS.iter().enumerate().map(compile).collect()
    };
    for oracle in directives(source, "oracle") {
        finish(scratch.command(oracle).arg(source).args(["-o", "native"])).exits(0);
        finish(&mut scratch.command(scratch.path("native"))).prints(&expected);
    }
    for form in &forms {
        // The last run finds its code in the cache.
        for mode in MODES.iter().chain(MODES.last()) {
            let outcome = finish(scratch.farjit("run").arg(mode).arg(form));
            assert!(outcome.stderr.is_empty(), "{mode} {}: {outcome:?}", form.display());
            outcome.prints(&expected);
        }
    }
}
