//! Each file of `tests/programs` must print what its native build prints, and end as that does.
//!
//! A file is C, C++, Rust or IR. A `// flags: ...` line adds compiler flags.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use crate::support::{Outcome, Scratch, clang, directives, finish, test_path, trial_per_file};

const IR_FORMS: [&str; 3] = ["O2.ll", "O2.bc", "O0.bc"];
pub const MODES: [&str; 5] = ["--tier=auto", "--eager", "--tier=baseline", "--tier=optimised", "--tier=stress"];
/// The last two find their code in the cache.
const OTHER_RUNS: [&str; 3] = ["O2.o", "O2.bc", "--tier=stress O0.bc"];

pub fn trials() -> Vec<libtest_mimic::Trial> {
    trial_per_file("programs", matches_native_build)
}

fn matches_native_build(source: &Path) {
    let scratch = Scratch::new();
    let extension = source.extension().unwrap().to_str().unwrap();
    std::fs::copy(source, scratch.path(&format!("program.{extension}"))).unwrap();
    match extension {
        "rs" => build_rust(&scratch),
        _ => build_with_clang(&scratch, extension, &directives(source, "flags").join(" ")),
    }
    let native = finish(&mut scratch.command(scratch.path("native")));

    let ir_runs = IR_FORMS.iter().flat_map(|form| MODES.map(|mode| format!("{mode} {form}")));
    let faults: Vec<_> = (ir_runs.chain(OTHER_RUNS.map(Into::into)))
        .map(|words| (scratch.run(&words), words))
        .filter(|(outcome, _)| visible(outcome) != visible(&native))
        .map(|(outcome, words)| format!("{words}: {outcome:?}"))
        .collect();
    assert!(faults.is_empty(), "native: {native:?}\n{}", faults.join("\n"));
}

/// Whether a core was dumped is left out: the executor dumps it, and not the command. Panics are counted, since
/// one in the background optimiser shows in no other way.
fn visible(outcome: &Outcome) -> (Option<i32>, Option<i32>, &str, usize) {
    (outcome.status.code(), outcome.status.signal(), &outcome.stdout, outcome.stderr.matches("panicked at").count())
}

/// The optimiser runs once, and the other optimised forms are made from its result.
fn build_with_clang(scratch: &Scratch, extension: &str, flags: &str) {
    let clang = clang();
    let standard = if extension == "cpp" { "-std=c++20" } else { "" };
    let driver = if extension == "c" { "" } else { "--driver-mode=g++" };
    for level in ["O0", "O2"] {
        let words = format!("-w {standard} {flags} -{level} -c -emit-llvm program.{extension} -o {level}.bc -iquote");
        finish(scratch.command(&clang).args(words.split_whitespace()).arg(test_path("programs"))).exits(0);
    }
    let convert = format!("-w {flags} -O2 -Xclang -disable-llvm-passes O2.bc");
    scratch.tool(&clang, &format!("{convert} -c -o O2.o"));
    scratch.tool(&clang, &format!("{driver} O2.o -lm -o native"));
    if extension == "ll" {
        std::fs::copy(scratch.path("program.ll"), scratch.path("O2.ll")).unwrap();
    } else {
        scratch.tool(&clang, &format!("{convert} -S -emit-llvm -o O2.ll"));
    }
}

fn build_rust(scratch: &Scratch) {
    let compile = "--edition=2021 -Ccodegen-units=1 program.rs";
    scratch.tool("rustc", &format!("{compile} -O -o native"));
    scratch.tool("rustc", &format!("{compile} -Cprefer-dynamic --emit=llvm-bc=O0.bc"));
    scratch.tool(
        "rustc",
        &format!("{compile} -Cprefer-dynamic -Copt-level=2 --emit=llvm-ir=O2.ll,llvm-bc=O2.bc,obj=O2.o"),
    );
}
