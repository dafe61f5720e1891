//! A sandbox and limits travel with the controller, and a listener can force its own.

use crate::machine::Machine;
use crate::support::{Scratch, finish};

trials![a_controller_can_ask_for_a_sandbox_and_limits, a_listener_forces_its_sandbox, a_listener_forces_its_limits];

fn a_controller_can_ask_for_a_sandbox_and_limits() {
    let (here, machine) = (Scratch::with_fixture("remote"), Machine::listening(""));
    let run = |words| finish(&mut machine.run(&here, words));
    run("--sandbox program.bc create made").prints("denied\n");
    run("--sandbox --allow-write . program.bc create made").prints("created\n");
    run("--timeout 0.5 program.bc scatter").exits(124);
    machine.falls_idle();
}

fn a_listener_forces_its_sandbox() {
    let here = Scratch::with_fixture("remote");
    let machine = Machine::listening("--sandbox --allow-write keys/server.pem --env GREETING");
    let run = |words: &str| finish(machine.run(&here, words).env("GREETING", "hello").env("OTHER", "value"));
    run("program.bc create made").prints("denied\n");
    run("program.bc create keys/server.pem").prints("created\n");
    run("--sandbox program.bc create keys/server.pem").prints("denied\n");
    for (flags, refusal) in [
        ("--sandbox --allow-write .", "writing \".\""),
        ("--sandbox --allow-read keys", "reading \"keys\""),
        ("--sandbox --dlopen libz.so.1", "the library \"libz.so.1\""),
        ("--env OTHER", "the variable \"OTHER\""),
    ] {
        run(&format!("{flags} program.bc create made")).fails_with(&format!("does not allow {refusal}"));
    }
    run("--dlopen libz.so.1 program.bc create made").fails_with("sandbox");
    assert!(!machine.folder.path("made").exists());

    let echo = Scratch::with_fixture("echo");
    assert_eq!(finish(machine.run(&echo, "--env GREETING program.bc").env("GREETING", "hello")).stderr, "hello\n");
}

fn a_listener_forces_its_limits() {
    let (here, machine) = (Scratch::with_fixture("remote"), Machine::listening("--timeout 0.5"));
    for words in ["program.bc pause", "--timeout 600 program.bc pause"] {
        finish(&mut machine.run(&here, words)).exits(124);
    }
}
