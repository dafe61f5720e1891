//! What sandboxed code cannot do. Each attempt is made again without the sandbox, where it succeeds.

use std::fs;
use std::os::unix::net::UnixListener;

use farjit::{Plugin, PluginBuilder, PluginError};

use crate::support::{ATTEMPTS, Bystander, Folder, attempt};

/// The action, its object, the error that a program gets, and the system call for which a plugin is stopped.
type Attempt<'a> = (&'a str, &'a str, &'a str, Option<&'a str>);

/// One in the sandbox, and one outside it.
fn plugins(grant: impl Fn(PluginBuilder) -> PluginBuilder) -> [Plugin; 2] {
    [Plugin::builder(), Plugin::builder().without_sandbox()]
        .map(|builder| grant(builder).load_bytes("attempts.bc", ATTEMPTS.clone()).unwrap())
}

#[track_caller]
fn forbidden(folder: &Folder, attempts: &[Attempt]) {
    let [confined, free] = plugins(|builder| builder);
    for &(action, object, error, call) in attempts {
        folder.run(&format!("--sandbox attempts.bc {action} {object}")).prints(error);
        folder.run(&format!("attempts.bc {action} {object}")).prints("done");

        match (attempt(&confined.fresh().unwrap(), action, object), call) {
            (Err(PluginError::Forbidden(made)), Some(call)) => assert_eq!(made.to_string(), call),
            (outcome, _) => assert_eq!((outcome.unwrap().as_str(), call), (error, None)),
        }
        assert_eq!(attempt(&free.fresh().unwrap(), action, object).unwrap(), "done", "{action}");
    }
}

#[test]
fn files_are_out_of_reach() {
    let folder = Folder::with_attempts();
    let file = &folder.write("secret", "text");
    forbidden(
        &folder,
        &[
            ("read", file, "EACCES", Some("openat")),
            ("list", &folder.path(""), "EACCES", Some("openat")),
            ("write", &folder.path("new"), "EACCES", Some("openat")),
            ("chmod", file, "EPERM", Some("chmod")),
            ("stat", file, "EACCES", None),
        ],
    );
}

#[test]
fn sockets_are_out_of_reach() {
    let folder = Folder::with_attempts();
    let _listener = UnixListener::bind(folder.path("socket")).unwrap();
    forbidden(&folder, &[("connect", &folder.path("socket"), "EPERM", Some("socket"))]);
}

#[test]
fn no_process_can_be_started() {
    let folder = Folder::with_attempts();
    forbidden(&folder, &[("fork", "", "EPERM", Some("clone")), ("spawn", "", "EPERM", Some("clone"))]);
    folder.run("--sandbox attempts.bc exec").prints("EPERM");
    folder.run("attempts.bc exec").prints("done");
    let [confined, free] = plugins(|builder| builder.env("PATH"));
    assert!(
        matches!(attempt(&confined, "exec", ""), Err(PluginError::Forbidden(call)) if call.to_string() == "execve")
    );
    assert!(matches!(attempt(&free, "exec", ""), Err(PluginError::Exited(0))));
}

#[test]
fn other_processes_are_out_of_reach() {
    let folder = Folder::with_attempts();
    let other = Bystander::start(&folder);
    forbidden(
        &folder,
        &[
            ("signal", &other.pid, "EPERM", Some("kill")),
            ("signal-thread", &other.pid, "EPERM", Some("tgkill")),
            ("signal-by-io", &other.pid, "EPERM", Some("fcntl")),
            ("trace", &other.pid, "EPERM", Some("ptrace")),
            ("limit-other", &other.pid, "EPERM", Some("prlimit64")),
        ],
    );
}

#[test]
fn no_code_can_be_made_or_changed() {
    let folder = Folder::with_attempts();
    forbidden(
        &folder,
        &[
            ("map-code", "", "EPERM", Some("mmap")),
            ("make-code", "", "EPERM", Some("mprotect")),
            ("change-code", "", "EPERM", Some("mprotect")),
        ],
    );
    // The seal on compiled code needs no sandbox.
    folder.run("--sandbox attempts.bc unprotect-own-code").prints("EACCES");
}

#[test]
fn nothing_can_be_made_that_a_fork_would_share() {
    let attempts = [
        ("pipe", "", "EPERM", Some("pipe2")),
        ("share-memory", "", "EPERM", Some("mmap")),
        ("requeue", "", "ENOSYS", None),
    ];
    forbidden(&Folder::with_attempts(), &attempts);
}

#[test]
fn the_environment_is_empty() {
    forbidden(&Folder::with_attempts(), &[("variable", "PATH", "ENOENT", None)]);
}

#[test]
fn a_plugin_gets_what_it_is_granted_and_no_more() {
    let folder = Folder::new();
    fs::create_dir(folder.path("out")).unwrap();
    let [confined, free] = plugins(|builder| builder.allow_write(folder.path("out")).env("PATH"));
    assert_eq!(attempt(&confined, "variable", "PATH").unwrap(), "done");
    assert_eq!(attempt(&confined, "write", &folder.path("out/new")).unwrap(), "done");
    assert_eq!(attempt(&confined, "write", &folder.path("new")).unwrap(), "EACCES");
    assert_eq!(attempt(&free, "write", &folder.path("new")).unwrap(), "done");
}

#[test]
fn no_privilege_is_kept_or_can_be_gained() {
    let line = |pid: u32, field: &str| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix(field)).unwrap().trim().to_owned()
    };
    let [confined, free] = plugins(|builder| builder);
    assert_eq!(line(confined.pid(), "NoNewPrivs:"), "1");
    for set in ["CapPrm:", "CapEff:", "CapAmb:"] {
        assert_eq!(line(confined.pid(), set), "0".repeat(16));
        assert_eq!(line(free.pid(), set), line(std::process::id(), set));
    }
}
