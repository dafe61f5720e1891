//! The tables of the library's costs, beside its peers'. Each side is a program that times one job and prints the result.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Result;
use crate::corpus::run;
use crate::measure::with_cores;
use crate::race::median;
use crate::report::{print_row, rounded, times};

pub const NAME: &str = "calls";

struct Row {
    label: &'static str,
    /// The argument for `farjit-calls`, and that for the peer if it has a part in the row.
    jobs: [Option<&'static str>; 2],
    cores: Option<usize>,
}

const fn same(label: &'static str, job: &'static str) -> Row {
    Row { label, jobs: [Some(job); 2], cores: None }
}

const ROWS: &[Row] = &[
    same("Call `int(int)` in a loop", "call"),
    same("Call back to the host in a loop", "callback"),
    same("Call after 10 ms idle", "idle"),
    Row { cores: Some(1), ..same("Call, on one core", "call") },
    Row { cores: Some(1), ..same("Call back, on one core", "callback") },
    same("Add, call and remove a module", "module"),
    same("Write 1 MiB", "write"),
    same("Start and stop an executor", "start"),
    same("Start, add a module, call it and stop", "first-result"),
    Row {
        label: "Call a sandboxed plugin; ORC has no sandbox",
        jobs: [Some("plugin-call"), Some("call")],
        cores: None,
    },
    Row {
        label: "Fork, call and end an instance; ORC starts and stops",
        jobs: [Some("plugin-instance"), Some("start")],
        cores: None,
    },
    Row {
        label: "A REPL `:call` and its checkpoint, against add, call and remove",
        jobs: [Some("repl"), Some("module")],
        cores: None,
    },
    Row { label: "Add and call the 100th incremental module", jobs: [Some("100th"), None], cores: None },
    Row { label: "Add and call the 10,000th", jobs: [Some("10000th"), None], cores: None },
];

const fn in_process(label: &'static str, jobs: [&'static str; 2]) -> Row {
    Row { label, jobs: [Some(jobs[0]), Some(jobs[1])], cores: None }
}

const MODULE_ROWS: &[Row] = &[
    in_process("One function", ["one-function", "one-function-in-process"]),
    in_process("5,000 functions, each called once", ["many-functions", "many-functions-in-process"]),
    in_process("One hot function", ["hot-function", "hot-function-in-process"]),
];

/// `folder` holds `farjit-calls`, and `llvm` LLVM's programs.
pub fn print_tables(folder: &Path, llvm: &Path, runs: u32) -> Result<()> {
    let ours = folder.join("farjit-calls");
    print_table("Calls through the library", "ORC", [&ours, &build_peer(folder, llvm)?], ROWS, runs)?;
    print_table("Define, call and free through Cranelift's `Module`", "cranelift-jit", [&*ours; 2], MODULE_ROWS, runs)
}

fn print_table(title: &str, peer: &str, programs: [&Path; 2], rows: &[Row], runs: u32) -> Result<()> {
    println!("\n### {title}\n");
    print_row("µs", ["farjit".into(), peer.into(), format!("{peer} / farjit")].into_iter());
    println!("|---|--:|--:|--:|");
    for row in rows {
        let mut figures = [Vec::new(), Vec::new()];
        for _ in 0..runs {
            for ((program, job), figures) in programs.iter().zip(row.jobs).zip(&mut figures) {
                let Some(job) = job else { continue };
                figures.push(with_cores(row.cores, || run(Command::new(program).arg(job)))?.trim().parse::<f64>()?);
            }
        }
        let [ours, theirs] = figures.map(|figures| (!figures.is_empty()).then(|| median(figures)));
        let (shown, ratio) = (
            [ours, theirs].map(|it| it.map_or(String::new(), rounded)),
            theirs.zip(ours).map(|(theirs, ours)| theirs / ours),
        );
        print_row(row.label, shown.into_iter().chain([times(ratio)]));
    }
    Ok(())
}

fn build_peer(folder: &Path, llvm: &Path) -> Result<PathBuf> {
    let (source, program) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("peers/orc-calls.cpp"), folder.join("orc-calls"));
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    if modified(&program) <= modified(&source) {
        let flags = run(Command::new(llvm.join("llvm-config")).args(["--cxxflags", "--ldflags", "--libs"]))?;
        let executor = format!("-DEXECUTOR={:?}", llvm.join("llvm-jitlink-executor"));
        let mut compile = Command::new(llvm.join("clang++"));
        run(compile.args(["-O2", &executor]).arg(source).args(flags.split_whitespace()).arg("-o").arg(&program))?;
    }
    Ok(program)
}
