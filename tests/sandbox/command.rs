//! `farjit run` with a sandbox, grants and limits.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;

use nix::pty::openpty;
use nix::unistd::geteuid;

use crate::support::{Folder, bitcode, compile, finish, inheritable};

#[test]
fn ordinary_programs_run_in_either_tier() {
    let folder = Folder::with_attempts();
    for flags in ["--tier=baseline", "--tier=optimised", "--tier=stress", "--allow-read=."] {
        folder.run(&format!("--sandbox {flags} attempts.bc ordinary")).prints("done");
    }
    let source = "#include <stdexcept>\nextern \"C\" int puts(const char *);\n\
                  int main() { try { throw std::runtime_error(\"caught\"); } catch (std::exception &e) { puts(e.what()); } }";
    folder.write("throws.o", compile("c++", source, "-c"));
    folder.run("--sandbox throws.o").prints("caught");
}

#[test]
fn functions_are_still_compiled_when_they_are_first_called() {
    let outcome = Folder::with_attempts().run("--sandbox --stats --no-speculation attempts.bc fork");
    let callbacks = outcome.stderr.lines().find(|line| line.contains("callbacks")).unwrap();
    assert!(!callbacks.ends_with(" 0"), "{outcome:?}");
}

#[test]
fn the_sandbox_comes_before_constructors_resolvers_and_a_replaced_malloc() {
    let folder = Folder::new();
    folder.write("early.bc", bitcode("c", include_str!("programs/early.c")));
    folder.run("--sandbox early.bc").prints("made 0");
    folder.run("early.bc").prints("made 7");
}

#[test]
fn a_grant_reaches_its_path_and_no_further() {
    let folder = Folder::with_attempts();
    ["in", "out"].into_iter().for_each(|name| fs::create_dir(folder.path(name)).unwrap());
    ["in/file", "out/file", "single", "secret"].into_iter().for_each(|name| _ = folder.write(name, "text"));
    symlink("../secret", folder.path("in/link")).unwrap();
    let granted = |attempt| {
        folder.run(&format!("--sandbox --allow-read=in --allow-read=single --allow-write=out attempts.bc {attempt}"))
    };
    for attempt in ["read in/file", "list in", "read single", "read out/file", "write out/new", "remove out/new"] {
        granted(attempt).prints("done");
    }
    for (attempt, error) in [
        ("read secret", "EACCES"),
        ("read in/../secret", "EACCES"),
        ("read in/link", "EACCES"),
        ("list .", "EACCES"),
        ("write single", "EACCES"),
        ("write in/new", "EACCES"),
        ("write /proc/self/mem", "EACCES"),
        ("truncate in/file", "EACCES"),
        ("chmod in/file", "EPERM"),
        ("remove in/file", "EACCES"),
        ("setuid-file out/tool", "EACCES"),
        ("symlink out/link", "EPERM"),
    ] {
        granted(attempt).prints(error);
        folder.run(&format!("attempts.bc {attempt}")).prints("done");
    }
}

#[test]
fn a_grant_that_cannot_be_kept_is_refused() {
    let folder = Folder::with_attempts();
    folder.run("--sandbox --allow-read=missing attempts.bc ordinary").fails(1, "cannot grant access to missing");
    folder.run("--sandbox --allow-write=/ attempts.bc ordinary").fails(1, "/proc would open a way out");
    folder.run("--sandbox --allow-read=/proc/self attempts.bc ordinary").fails(1, "/proc would open a way out");
    folder.run("--allow-read=. attempts.bc ordinary").fails(1, "--sandbox");
}

#[test]
fn nothing_runs_where_the_kernel_cannot_enforce_the_sandbox() {
    let folder = Folder::with_attempts();
    let without = folder.program("without", include_str!("programs/without.c"));
    for (call, flags, why) in [
        (libc::SYS_seccomp, "", "cannot install a seccomp filter"),
        (libc::SYS_landlock_create_ruleset, "--allow-read=.", "with Landlock enabled"),
    ] {
        let run = |words: &str| finish(&mut folder.wrapped(&format!("{without} {call}"), words));
        let refused = run(&format!("--sandbox {flags} attempts.bc ordinary"));
        assert_eq!(refused.stdout, "");
        refused.fails(1, why);
        run("attempts.bc ordinary").prints("done");
    }
}

#[test]
fn only_named_variables_are_passed() {
    let folder = Folder::with_attempts();
    folder.run("--sandbox --env=PATH attempts.bc variable PATH").prints("done");
    folder.run("--sandbox --env=PATH attempts.bc variable FARJIT_CACHE_DIR").prints("ENOENT");
}

#[test]
fn no_descriptor_is_inherited_or_left_over() {
    let folder = Folder::with_attempts();
    let file = inheritable(File::open(folder.path("attempts.bc")).unwrap());
    folder.run(&format!("attempts.bc descriptor {}", file.as_raw_fd())).prints("done");
    folder.run(&format!("--sandbox attempts.bc descriptor {}", file.as_raw_fd())).prints("EBADF");
    folder.run("--sandbox --allow-read=. attempts.bc descriptors").prints("done");
}

#[test]
fn no_input_can_be_pushed_into_the_terminal() {
    let folder = Folder::with_attempts();
    let terminal = openpty(None, None).unwrap();
    let run = |words| finish(folder.wrapped("setsid --ctty --wait", words).stdin(terminal.slave.try_clone().unwrap()));
    run("--sandbox attempts.bc type").prints("ENOTTY");
    let kernel_forbids = fs::read("/proc/sys/dev/tty/legacy_tiocsti").is_ok_and(|setting| setting == b"0\n");
    run("attempts.bc type").prints(if kernel_forbids && !geteuid().is_root() { "EIO" } else { "done" });
}

#[test]
fn a_terminal_still_gets_each_line_at_once() {
    let (folder, terminal) = (Folder::new(), openpty(None, None).unwrap());
    folder.write("line.bc", bitcode("c", "int puts(char *); void _exit(int); int main() { puts(\"a\"); _exit(0); }"));
    finish(folder.wrapped("", "--sandbox line.bc").stdout(terminal.slave)).prints("");
    let mut first = [0];
    File::from(terminal.master).read_exact(&mut first).unwrap();
    assert_eq!(&first, b"a");
}

#[test]
fn a_timeout_gives_status_124() {
    let folder = Folder::with_attempts();
    for sandbox in ["", "--sandbox"] {
        folder.run(&format!("{sandbox} --timeout=0.2 attempts.bc spin")).fails(124, "ran out of time");
        folder.run(&format!("{sandbox} --timeout=90 attempts.bc sleep 1")).prints("done");
    }
    folder.run("--timeout=-1 attempts.bc").fails(1, "a number of seconds");
}

#[test]
fn the_memory_limit_counts_what_is_occupied() {
    let folder = Folder::with_attempts();
    for (sandbox, way) in [("", "hoard"), ("--sandbox", "hoard-read-only"), ("--sandbox", "hoard-without-main")] {
        folder.run(&format!("{sandbox} --memory-limit=16M attempts.bc {way} 64")).fails(137, "memory limit");
        assert_eq!(folder.run(&format!("{sandbox} --memory-limit=128M attempts.bc {way} 64")).status, Some(0));
    }
    folder.run("--memory-limit=lots attempts.bc").fails(1, "such as 256M");
}

#[test]
fn a_sandboxed_program_cannot_start_threads_without_end() {
    let folder = Folder::with_attempts();
    folder.run("--sandbox attempts.bc threads 1024").fails(137, "limit on threads");
    folder.run("attempts.bc threads 1024").prints("done");
}

#[test]
fn a_named_library_is_loaded_before_the_sandbox() {
    let folder = Folder::new();
    folder.write("libanswer.so", compile("c", "int answer(void) { return 42; }", "-shared -fPIC"));
    let source = "int answer(void), printf(char *, ...); int main() { printf(\"%d\", answer()); }";
    folder.write("asks.bc", bitcode("c", source));
    folder.run("--sandbox --dlopen=./libanswer.so asks.bc").prints("42");
}

#[test]
fn a_library_that_would_leave_a_way_out_is_refused() {
    let folder = Folder::with_attempts();
    let thread = "#include <pthread.h>\nint pause(void);
        __attribute__((constructor)) void start(void) { pthread_create(&(pthread_t){0}, 0, (void *)pause, 0); }";
    let code = "#include <sys/mman.h>
        __attribute__((constructor)) void map(void) { mmap(0, 1, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }";
    for (source, why) in [(thread, "started a thread"), (code, "both writable and executable")] {
        folder.write("library.so", compile("c", source, "-shared -fPIC"));
        folder.run("--sandbox --dlopen=./library.so attempts.bc sleep 1").fails(1, why);
        folder.run("--dlopen=./library.so attempts.bc sleep 1").prints("done");
    }
}
