//! Instances that come and go, or go wrong, must leave nothing behind. `FARJIT_ROUNDS` sets how many.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use farjit::{Plugin, PluginError, PluginLimits, RemoteAddr};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::plugins::{load, next};
use crate::support::{alone, bitcode, own_status, rounds};

/// This process's children, descriptors, threads, and mappings of shared memory.
fn holdings() -> [usize; 4] {
    let own = format!("PPid:\t{}\n", std::process::id());
    let is_child =
        |entry: &fs::DirEntry| fs::read_to_string(entry.path().join("status")).is_ok_and(|it| it.contains(&own));
    let children = fs::read_dir("/proc").unwrap().flatten().filter(is_child).count();
    let count = |folder| fs::read_dir(folder).unwrap().count();
    let mappings = fs::read_to_string("/proc/self/maps").unwrap().matches("memfd:").count();
    [children, count("/proc/self/fd"), count("/proc/self/task"), mappings]
}

/// A dropped instance is reaped a moment later.
#[track_caller]
fn settles_at(expected: [usize; 4]) {
    let start = Instant::now();
    while holdings() != expected {
        assert!(start.elapsed().as_secs() < 30, "{:?} is not {expected:?}", holdings());
        thread::sleep(Duration::from_millis(5));
    }
}

/// Checks that `soak` leaves all as it was, and that dropping the plugin then leaves nothing.
fn leaks_nothing(soak: impl Fn(&Plugin)) {
    alone(|| {
        let at_first = holdings();
        let plugin = load(Plugin::builder());
        next(&plugin).unwrap();
        // Two children, and the threads that start and guard the template.
        let loaded = [2, holdings()[1], at_first[2] + 2, holdings()[3]];
        settles_at(loaded);
        let memory = [(); 2].map(|()| {
            soak(&plugin);
            settles_at(loaded);
            own_status("VmRSS:")
        });
        println!("resident after each pass: {memory:?} KiB");
        assert!(memory[1] < memory[0] + 512);
        drop(plugin);
        settles_at(at_first);
    });
}

#[test]
fn crashing_and_restarting_leaks_nothing() {
    leaks_nothing(|first| {
        for _ in 0..rounds(100) {
            let plugin = first.fresh().unwrap();
            let _buffer = plugin.share(&[1; 10_000]).unwrap();
            assert_eq!(next(&plugin).unwrap(), 100);
            assert!(matches!(plugin.function::<(), ()>("crash").unwrap().call(()), Err(PluginError::Crashed(_))));
        }
    });
}

#[test]
fn five_hundred_live_instances_leak_nothing() {
    leaks_nothing(|first| {
        let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let plugins: Vec<_> = (0..500).map(|_| first.fresh().unwrap()).collect();
        for expected in [100, 101] {
            assert!(plugins.iter().all(|plugin| next(plugin).unwrap() == expected));
        }
    });
}

#[test]
fn running_out_of_descriptors_is_an_error_that_passes() {
    leaks_nothing(|first| {
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        let before = holdings();
        for spare in 0..8 {
            setrlimit(Resource::RLIMIT_NOFILE, before[1] as u64 + spare, hard).unwrap();
            let plugins: Vec<_> = std::iter::from_fn(|| first.fresh().ok()).collect();
            setrlimit(Resource::RLIMIT_NOFILE, soft, hard).unwrap();
            drop(plugins);
            assert_eq!(next(&first.fresh().unwrap()).unwrap(), 100);
            settles_at(before);
        }
    });
}

#[test]
fn a_plugin_that_scribbles_on_its_lane_causes_only_errors() {
    alone(|| {
        let run = "void tick(long, long, long, long, long, long, long, long);
            void run(char *shared, long size, long seed) {
                for (random_state = seed;;) {
                    for (int i = random_below(500); i; i--) scribble(shared, size);
                    if (seed % 2) tick(1, 2, 3, 4, 5, 6, 7, 8);
                }
            }";
        let module = bitcode("c", &[include_str!("programs/scribble.h"), run].concat());
        let limits = PluginLimits { call_time: Duration::MAX, ..PluginLimits::default() };
        let tick = |_: i64, _: i64, _: i64, _: i64, _: i64, _: i64, _: i64, last: i64| last;
        let builder = Plugin::builder().limits(limits).host("tick", tick);
        let first = builder.load_bytes("scribbles", module).unwrap();
        let before = own_status("VmHWM:");
        for seed in 0..rounds(100) {
            let plugin = first.fresh().unwrap();
            let start = shared_memory_of(&plugin);
            let run = plugin.function::<(RemoteAddr, u64, u64), ()>("run").unwrap();
            let (running, ended) = mpsc::channel::<()>();
            thread::scope(|scope| {
                scope.spawn(move || {
                    // A forged return is no worse than a true one, so the calls go on until one fails.
                    while run.call((start, 60 << 20, seed)).is_ok() {}
                    drop(running);
                });
                _ = ended.recv_timeout(Duration::from_millis(10));
                plugin.cancel();
            });
        }
        assert!(own_status("VmHWM:") < before + (50 << 10));
    });
}

fn shared_memory_of(plugin: &Plugin) -> RemoteAddr {
    loop {
        let maps = fs::read_to_string(format!("/proc/{}/maps", plugin.pid())).unwrap();
        if let Some(line) = maps.lines().find(|line| line.contains(" rw-s 00000000 ")) {
            return RemoteAddr(u64::from_str_radix(line.split('-').next().unwrap(), 16).unwrap());
        }
    }
}

/// The constructor takes over its template's part, and forks a copy that never makes itself known.
#[test]
fn a_template_cannot_leave_a_copy_unwatched() {
    alone(|| {
        let module = bitcode("c", include_str!("programs/usurper.c"));
        let before = holdings();
        let limits = PluginLimits { memory: 32 << 20, ..PluginLimits::default() };
        assert!(matches!(
            Plugin::builder().limits(limits).load_bytes("usurper", module),
            Err(PluginError::MemoryLimit)
        ));
        settles_at(before);
    });
}
