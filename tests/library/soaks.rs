//! Rounds that must leave both processes as they found them. `FARJIT_ROUNDS` says how many.
//!
//! Each runs in a process of its own, so that other tests do not count towards its memory and descriptors.

use std::fs;
use std::process::Command;

use farjit::Jit;

use crate::kit::{Folder, call, constant, eventually, forwarder, rounds};

const ALONE: &str = "FARJIT_TEST_ALONE";
/// Allocators settle, and a thread may start late. A leak of 8 bytes a round passes this in 100,000 rounds.
const SLACK: Usage = Usage { kilobytes: 700, mappings: 8, descriptors: 0 };

#[derive(Clone, Copy, Debug)]
struct Usage {
    kilobytes: usize,
    mappings: usize,
    descriptors: usize,
}

fn usage(process: &str) -> Usage {
    let read = |file| fs::read_to_string(format!("/proc/{process}/{file}")).unwrap();
    let status = read("status");
    let field = |name| {
        status.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB")?.trim().parse::<usize>().ok())
    };
    Usage {
        kilobytes: field("RssAnon:").unwrap() + field("RssShmem:").unwrap(),
        mappings: read("maps").lines().count(),
        descriptors: fs::read_dir(format!("/proc/{process}/fd")).unwrap().count(),
    }
}

/// Runs the calling test again in a process of its own, unless this is that process.
fn has_run_alone() -> bool {
    if std::env::var_os(ALONE).is_some() {
        return false;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut alone = Command::new(std::env::current_exe().unwrap());
    let output = alone.args([&test, "--exact", "--nocapture"]).env(ALONE, "").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    println!("{printed}");
    assert!(output.status.success() && printed.contains("1 passed"));
    true
}

/// `prepare` gives the work of one round.
fn soak<Round: FnMut(&Jit, i32)>(count: i32, prepare: impl FnOnce(&Jit) -> Round) {
    if has_run_alone() {
        return;
    }
    let jit = Jit::new().unwrap();
    let processes = ["self".into(), call(&jit, "getpid").unwrap().to_string()];
    let mut round = prepare(&jit);
    let settled = count.min(1000);
    (0..settled).for_each(|number| round(&jit, number));
    let before = processes.each_ref().map(|process| usage(process));
    (settled..settled + count).for_each(|number| round(&jit, number));
    for (process, before) in processes.iter().zip(before) {
        let after = usage(process);
        println!("{process}: {before:?} to {after:?}");
        assert!(after.kilobytes <= before.kilobytes + SLACK.kilobytes);
        assert!(after.mappings <= before.mappings + SLACK.mappings);
        assert!(after.descriptors <= before.descriptors + SLACK.descriptors);
    }
}

#[test]
fn add_call_and_remove() {
    soak(rounds(300), |_| {
        |jit, round| {
            let name = format!("f{round}");
            let module = jit.add_ir("round.ll", constant(&name, round)).unwrap();
            assert_eq!(call(jit, &name).unwrap(), round);
            jit.remove(&module).unwrap();
        }
    });
}

#[test]
fn add_call_and_remove_with_data_imports_and_a_fault() {
    soak(rounds(100), |_| {
        |jit, round| {
            let source = format!(
                "@data = global i32 {round}
                @zero = global i32 0
                @own = thread_local global i32 1
                declare i32 @abs(i32)
                declare i32 @missing{round}()
                define internal i32 @take(ptr %at) {{ %v = atomicrmw xchg ptr %at, i32 -9 monotonic\nret i32 %v }}
                define i32 @bad() {{ %v = call i32 @missing{round}()\nret i32 %v }}
                define i32 @f() {{
                  %a = call i32 @take(ptr @data)
                  %b = call i32 @take(ptr @zero)
                  %c = call i32 @take(ptr @own)
                  %ab = add i32 %a, %b
                  %abc = add i32 %ab, %c
                  %v = call i32 @abs(i32 %abc)
                  ret i32 %v
                }}"
            );
            let module = jit.add_ir("round.ll", source).unwrap();
            assert_eq!(call(jit, "f").unwrap(), round + 1);
            assert!(call(jit, "bad").unwrap_err().to_string().contains(&format!("`missing{round}`")));
            jit.remove(&module).unwrap();
        }
    });
}

#[test]
fn replace() {
    soak(rounds(300), |jit| {
        jit.add_replaceable("first.ll", constant("f", -1)).unwrap();
        |jit, round| {
            jit.replace("round.ll", constant("f", round)).unwrap();
            assert_eq!(call(jit, "f").unwrap(), round);
        }
    });
}

#[test]
fn load_throw_and_unload() {
    const SOURCE: &str = r#"
        struct Counter { int *count = new int(); ~Counter() { delete count; } } unwound;
        struct Guard { ~Guard() { ++*unwound.count; } };
        struct Fault { int code; };
        static void raise() { Guard guard; throw Fault{40}; }
        extern "C" int f() { try { Guard guard; raise(); } catch (Fault fault) { return fault.code + *unwound.count; } return 0; }"#;
    soak(rounds(40), |_| {
        let folder = Folder::new();
        let files = ["-c -emit-llvm", "-c -fPIC"].map(|flags| fs::read(folder.clang("f.cpp", SOURCE, flags)).unwrap());
        move |jit, round| {
            let module = jit.add(farjit::Input::new("f", files[round as usize % 2].clone())).unwrap();
            assert_eq!(call(jit, "f").unwrap(), 42);
            jit.remove(&module).unwrap();
        }
    });
}

#[test]
fn an_idle_pair_uses_no_cpu() {
    if has_run_alone() {
        return;
    }
    let jit = Jit::new().unwrap();
    jit.define_host("host", || 1).unwrap();
    let middle = "define i32 @outer() { %n = call i32 @inner()  ret i32 %n }";
    jit.add_ir("idle.ll", forwarder("inner", "host") + middle).unwrap();
    assert_eq!(jit.lane().unwrap().enter(|| call(&jit, "outer")).unwrap(), 1);
    let processes = ["self".into(), call(&jit, "getpid").unwrap().to_string()];
    let own = fs::read_link("/proc/thread-self").unwrap();
    // A thread that spins is running, and one that polls is switched to.
    let usage = || {
        let threads = processes.iter().flat_map(|process| fs::read_dir(format!("/proc/{process}/task")).unwrap());
        let others = threads.flatten().filter(|thread| !own.ends_with(thread.file_name()));
        let is_busy = |line: &&str| line.starts_with("State:\tR") || line.contains("ctxt_switches");
        let statuses: String =
            others.filter_map(|thread| fs::read_to_string(thread.path().join("status")).ok()).collect();
        statuses.lines().filter(is_busy).collect::<String>()
    };
    eventually(|| {
        let before = usage();
        std::thread::sleep(std::time::Duration::from_millis(1100));
        !before.contains("running") && usage() == before
    });
}
