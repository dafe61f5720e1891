//! What is compiled, when, and how often.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use crate::support::{FARJIT, Outcome, Running, Scratch, finish, wait_until};

trials![
    a_function_never_called_is_never_compiled,
    eager_compiles_everything_first,
    per_module_lazy_compiles_the_module_at_its_first_call,
    speculation_cuts_blocking_callbacks,
    one_cpu_means_no_background_threads,
    racing_threads_get_one_compile,
    a_running_loop_moves_to_optimised_code,
    under_stress_a_loop_moves_before_its_first_trip,
    a_single_tier_never_switches,
];

fn logged(scratch: &Scratch, words: &str) -> Outcome {
    finish(scratch.farjit(words).env("FARJIT_LOG", "farjit=debug"))
}

fn compiles_of(log: &str, function: &str) -> usize {
    log.lines().filter(|line| line.contains(&format!("compiled function={function} "))).count()
}

fn a_function_never_called_is_never_compiled() {
    let outcome = logged(&Scratch::with_fixture("chain"), "run --no-speculation --stats program.bc").prints("6\n");
    assert_eq!(["main", "third", "never"].map(|name| compiles_of(&outcome.stderr, name)), [1, 1, 0]);
    assert_eq!(["functions defined", "functions read", "functions compiled"].map(|name| outcome.stat(name)), [5, 4, 4]);
}

fn eager_compiles_everything_first() {
    let outcome = Scratch::with_fixture("chain").run("--eager --stats program.bc").prints("6\n");
    assert_eq!([outcome.stat("functions compiled"), outcome.stat("blocking callbacks")], [5, 0]);
}

fn per_module_lazy_compiles_the_module_at_its_first_call() {
    let scratch = Scratch::with_fixture("chain");
    scratch.write("unused.ll", "define void @unused() { ret void }");
    let outcome = scratch.run("--per-module-lazy --extra-module=unused.ll --stats program.bc").prints("6\n");
    assert_eq!([outcome.stat("functions defined"), outcome.stat("functions compiled")], [6, 5]);
}

/// The program waits for input before its calls, so that the outcome does not hang on the scheduler.
fn speculation_cuts_blocking_callbacks() {
    let scratch = Scratch::with_fixture("chain");
    let lazy = scratch.run("--no-cache --no-speculation --stats program.bc").prints("6\n");

    let mut command = scratch.farjit("run --compile-threads=1 --stats program.bc");
    let log = || fs::read_to_string(scratch.path("log")).unwrap();
    command.env("FARJIT_LOG", "farjit=debug").stderr(fs::File::create(scratch.path("log")).unwrap());
    let mut running = Running::start(command.stdin(Stdio::piped()));
    let compiles = || ["first", "second", "third"].map(|name| compiles_of(&log(), name));
    wait_until("main's callees are compiled, and theirs", || compiles() == [1; 3]);
    running.child().stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    let outcome = running.finish().prints("6\n");
    let speculative = Outcome { stderr: log(), ..outcome };

    assert!(speculative.stat("speculated and used") >= 2, "{speculative:?}");
    assert!(speculative.stat("blocking callbacks") < lazy.stat("blocking callbacks"), "{lazy:?} {speculative:?}");
}

fn one_cpu_means_no_background_threads() {
    let scratch = Scratch::with_fixture("chain");
    let cpu = nix::sched::sched_getcpu().unwrap().to_string();
    let outcome = finish(scratch.command("taskset").args(["-c", &cpu, FARJIT, "run", "--stats", "program.bc"]));
    assert_eq!(outcome.prints("6\n").stat("functions speculated"), 0);
}

fn racing_threads_get_one_compile() {
    let scratch = Scratch::with_fixture("race");
    for flags in ["--no-speculation", "--compile-threads=3"] {
        let outcome = logged(&scratch, &format!("run --no-cache --tier=baseline {flags} program.bc")).prints("136\n");
        assert_eq!(compiles_of(&outcome.stderr, "contended"), 1, "{outcome:?}");
    }
}

fn a_running_loop_moves_to_optimised_code() {
    let scratch = Scratch::with_fixture("hot-loop");
    for threads in [0, 1] {
        let outcome =
            scratch.run(&format!("--no-cache --compile-threads={threads} --stats program.bc")).prints("moved\n");
        assert!(outcome.stat("loop entries") >= 1, "{outcome:?}");
    }
}

fn under_stress_a_loop_moves_before_its_first_trip() {
    let outcome = Scratch::with_fixture("hot-loop").run("--tier=stress --stats program.bc briefly").prints("stayed\n");
    assert!(outcome.stat("loop entries") >= 1, "{outcome:?}");
}

fn a_single_tier_never_switches() {
    let scratch = Scratch::with_fixture("hot-loop");
    for flags in ["--tier=baseline", "--tier=optimised", "-O0", "-O3"] {
        let outcome = scratch.run(&format!("{flags} --stats program.bc briefly")).prints("stayed\n");
        assert_eq!([outcome.stat("loop entries"), outcome.stat("functions optimised")], [0, 0]);
    }
}
