//! What a removed module held serves the next as if it were new.

use farjit::{Input, Jit};

use crate::kit::{compiled, eventually};

/// `check` counts the bytes that are not as they started, and then spoils them all.
fn storage(size: usize, thread_local_size: usize) -> String {
    format!(
        "#include <string.h>
         char data[{size}] = {{1}}, zeroed[{size}], huge[20 << 20];
         __thread char own_data[{thread_local_size}] = {{1}}, own_zeroed[{thread_local_size}];
         static int spoil(char *bytes, int size, char first) {{
             int wrong = bytes[0] != first;
             for (int i = 1; i < size; i++) wrong += bytes[i] != 0;
             memset(bytes, 9, size);
             return wrong;
         }}
         int check(void) {{
             return spoil(data, sizeof data, 1) + spoil(zeroed, sizeof zeroed, 0) + spoil(huge, 100, 0)
                  + spoil(own_data, sizeof own_data, 1) + spoil(own_zeroed, sizeof own_zeroed, 0);
         }}"
    )
}

#[test]
fn reused_storage_starts_fresh_and_leaves_no_mapping_or_descriptor() {
    let kinds = [(24, 8), (5000, 1000), (30_000, 9000)].map(|(size, thread_local_size)| {
        let source = storage(size, thread_local_size);
        [compiled("storage.c", &source, &["-emit-llvm"]), compiled("storage.c", &source, &["-fPIC"])]
    });
    let (jit, mut random) = (Jit::new().unwrap(), fastrand::Rng::with_seed(1));
    let round = |bytes: &[u8]| {
        let module = jit.add(Input::new("storage", bytes)).unwrap();
        let check = jit.function::<(), i32>("check").unwrap();
        assert_eq!(check.call(()).unwrap(), 0);
        assert_ne!(check.call(()).unwrap(), 0);
        jit.remove(&module).unwrap();
    };
    let pid = jit.function::<(), i32>("getpid").unwrap().call(()).unwrap();
    let held = || {
        let mappings = std::fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().count();
        (mappings, std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count())
    };
    kinds.iter().flatten().for_each(|bytes| round(bytes));
    let warm = held();
    (0..60).for_each(|_| round(&kinds[random.usize(..3)][random.usize(..2)]));
    eventually(|| {
        let now = held();
        now.0 <= warm.0 + 2 && now.1 <= warm.1
    });
}

#[test]
fn small_modules_keep_their_data_on_shared_pages() {
    let jit = Jit::new().unwrap();
    let places = (0..100).map(|n| {
        jit.add_ir("value.ll", format!("@value{n} = global i32 {n}")).unwrap();
        let at = jit.lookup(&format!("value{n}")).unwrap().address();
        jit.write_value(at, jit.read_value::<i32>(at).unwrap() + 1000).unwrap();
        at
    });
    let places: Vec<_> = places.collect();
    assert!(places.iter().map(|&at| jit.read_value::<i32>(at).unwrap()).eq(1000..1100));
    assert!(places[99].0 - places[0].0 < 4096);
}

#[test]
fn a_modules_exit_and_fork_handlers_go_with_it() {
    let source = "
        #include <pthread.h>
        #include <stdlib.h>
        extern int seen;
        static void at_exit(void) { seen += 1; }
        static void before_fork(void) { seen += 10; }
        __attribute__((constructor)) static void start(void) { atexit(at_exit); pthread_atfork(before_fork, 0, 0); }";
    let forks = "
        #include <sys/wait.h>
        #include <unistd.h>
        int seen;
        int fork_once(void) { if (fork() == 0) _exit(0); wait(0); return seen; }";
    let jit = Jit::new().unwrap();
    jit.add_object("forks.o", compiled("forks.c", forks, &["-fPIC"])).unwrap();
    let fork_once = jit.function::<(), i32>("fork_once").unwrap();
    let modules = [["-emit-llvm"], ["-fPIC"]]
        .map(|flags| jit.add(Input::new("handlers", compiled("handlers.c", source, &flags))).unwrap());
    jit.finalize_all().unwrap();
    assert_eq!(fork_once.call(()).unwrap(), 20);
    jit.remove(&modules[0]).unwrap();
    assert_eq!(fork_once.call(()).unwrap(), 31);
    jit.remove(&modules[1]).unwrap();
    assert_eq!(fork_once.call(()).unwrap(), 32);
}
