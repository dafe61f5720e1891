//! Removing modules and replacing functions, also while their code runs.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;

use farjit::testing::Pair;
use farjit::{Error, Jit, Tier};

use crate::kit::{Folder, call, constant, fails_with, forwarder};

/// Defines `pause`, which meets the barrier twice.
fn define_pause(jit: &Jit) -> Arc<Barrier> {
    let barrier = Arc::new(Barrier::new(2));
    let theirs = barrier.clone();
    jit.define_host("pause", move || (0..2).for_each(|_| _ = theirs.wait())).unwrap();
    barrier
}

/// Pauses, and then makes a first call and reads data.
fn pausing(value: i32) -> String {
    format!(
        "@value = internal global i32 {value}
        declare void @pause()
        define internal i32 @get() {{ %v = load volatile i32, ptr @value\nret i32 %v }}
        define i32 @f() {{ call void @pause()\n%v = call i32 @get()\nret i32 %v }}"
    )
}

/// Takes and dirties whatever memory is free.
fn churn(jit: &Jit) {
    for round in 0..20 {
        let source = format!("@churned = global i32 -1\n{}", constant("churn", round));
        let module = jit.add_ir("churn.ll", source).unwrap();
        assert_eq!(call(jit, "churn").unwrap(), round);
        jit.remove(&module).unwrap();
    }
}

#[test]
fn handles_go_stale_although_their_numbers_are_reused() {
    let jit = Jit::new().unwrap();
    let old = jit.add_ir("old.ll", constant("f", 1)).unwrap();
    let (function, symbol) = (jit.function::<(), i32>("f").unwrap(), jit.lookup("f").unwrap());
    jit.remove(&old).unwrap();
    let new = jit.add_ir("new.ll", constant("f", 2)).unwrap();
    assert_eq!(call(&jit, "f").unwrap(), 2);
    assert!(symbol.is_stale());
    assert!(matches!(function.call(()), Err(Error::Stale)));
    assert!(matches!(jit.remove(&old), Err(Error::Stale)));
    assert!(matches!(jit.lookup_in(&old, "f"), Err(Error::Stale)));

    let other = Jit::new().unwrap();
    other.add_ir("other.ll", constant("f", 3)).unwrap();
    assert!(matches!(other.remove(&new), Err(Error::Stale)));
}

#[test]
fn a_symbol_serves_only_its_own_jit() {
    let (jit, other) = (Jit::new().unwrap(), Jit::new().unwrap());
    jit.add_ir("f.ll", constant("f", 1)).unwrap();
    for symbol in ["f", "getpid"].map(|name| jit.lookup(name).unwrap()) {
        assert!(jit.function_of::<(), i32>(&symbol).is_ok());
        assert!(matches!(other.function_of::<(), i32>(&symbol), Err(Error::Stale)));
        assert!(matches!(other.call_values(&symbol, &[], Some(farjit::ValueType::I32)), Err(Error::Stale)));
    }
}

#[test]
fn a_module_stays_while_another_may_hold_its_code() {
    let jit = Jit::builder().tier(Tier::Optimised).build().unwrap();
    let inner = jit.add_ir("inner.ll", constant("inner", 1)).unwrap();
    let outer = jit.add_ir("outer.ll", forwarder("outer", "inner")).unwrap();
    assert_eq!(call(&jit, "outer").unwrap(), 1);
    fails_with(jit.remove(&inner), "outer.ll");
    assert_eq!(call(&jit, "inner").unwrap(), 1);
    jit.remove(&outer).unwrap();
    jit.remove(&inner).unwrap();
}

#[test]
fn a_call_in_flight_outlasts_its_module() {
    let jit = Jit::new().unwrap();
    let barrier = define_pause(&jit);
    let module = jit.add_ir("old.ll", pausing(5)).unwrap();
    thread::scope(|scope| {
        let caller = scope.spawn(|| call(&jit, "f"));
        barrier.wait();
        jit.remove(&module).unwrap();
        churn(&jit);
        barrier.wait();
        assert_eq!(caller.join().unwrap().unwrap(), 5);
    });
}

#[test]
fn a_frame_in_replaced_code_finishes_there() {
    let jit = Jit::new().unwrap();
    let barrier = define_pause(&jit);
    let old = jit.add_replaceable("old.ll", pausing(5)).unwrap();
    let f = jit.function::<(), i32>("f").unwrap();
    thread::scope(|scope| {
        let caller = scope.spawn(|| f.call(()));
        barrier.wait();
        jit.replace("new.ll", constant("f", 6)).unwrap();
        churn(&jit);
        assert_eq!(f.call(()).unwrap(), 6);
        barrier.wait();
        assert_eq!(caller.join().unwrap().unwrap(), 5);
    });
    assert!(matches!(jit.module_state(&old), Err(Error::Stale)));
}

#[test]
fn a_replaced_module_goes_unless_it_has_more_to_offer() {
    let jit = Jit::new().unwrap();
    let unused = jit.add_replaceable("unused.ll", constant("f", 1)).unwrap();
    let both = jit.replace("both.ll", constant("f", 2) + &constant("g", 3)).unwrap();
    assert!(matches!(jit.module_state(&unused), Err(Error::Stale)));
    jit.replace("f.ll", constant("f", 4)).unwrap();
    assert_eq!(["f", "g"].map(|name| call(&jit, name).unwrap()), [4, 3]);
    jit.replace("g.ll", constant("g", 5)).unwrap();
    assert!(matches!(jit.module_state(&both), Err(Error::Stale)));
}

#[test]
fn a_replaceable_function_is_never_inlined() {
    for tier in [Tier::Baseline, Tier::Optimised, Tier::Stress] {
        let jit = Jit::builder().tier(tier).build().unwrap();
        let same_module = "define i32 @near() { %v = call i32 @f()\nret i32 %v }";
        jit.add_replaceable("old.ll", constant("f", 0) + same_module).unwrap();
        jit.add_ir("far.ll", forwarder("far", "f")).unwrap();
        let address = jit.lookup("f").unwrap().address();
        for value in 0..20 {
            assert_eq!(["near", "far"].map(|name| call(&jit, name).unwrap()), [value; 2]);
            jit.replace("new.ll", constant("f", value + 1)).unwrap();
        }
        assert_eq!(jit.lookup("f").unwrap().address(), address);
    }
}

#[test]
fn a_bad_replacement_changes_nothing() {
    let jit = Jit::new().unwrap();
    jit.add_replaceable("old.ll", constant("f", 1)).unwrap();
    jit.add_ir("fixed.ll", constant("fixed", 1)).unwrap();
    let f = jit.function::<(), i32>("f").unwrap();
    fails_with(jit.replace("new.ll", "define i32 @f() { ret i64 2 }"), "new.ll:1");
    fails_with(jit.replace("new.ll", "define i64 @f() { ret i64 2 }"), "cannot replace");
    fails_with(jit.replace("new.ll", constant("f", 2) + &constant("fixed", 2)), "fixed");
    fails_with(jit.add_ir("new.ll", constant("f", 2)), "duplicate");
    assert_eq!((f.call(()).unwrap(), call(&jit, "f").unwrap()), (1, 1));
}

#[test]
fn an_older_definition_comes_back() {
    let jit = Jit::new().unwrap();
    let old = jit.add_replaceable("old.ll", constant("f", 1)).unwrap();
    let f = jit.function::<(), i32>("f").unwrap();
    let new = jit.add_replaceable("new.ll", constant("f", 2)).unwrap();
    assert_eq!(f.call(()).unwrap(), 2);
    jit.remove(&new).unwrap();
    assert_eq!(f.call(()).unwrap(), 1);
    jit.remove(&old).unwrap();
    assert!(matches!(f.call(()), Err(Error::Stale)));
}

#[test]
fn a_replaced_module_is_destroyed_after_its_last_frame() {
    let source = r#"
        int puts(const char *); void pause(void);
        __attribute__((destructor)) static void end(void) { puts("destroyed"); }
        int f(void) { pause(); return puts("finished") < 0; }"#;
    let pair = Pair::new();
    let barrier = define_pause(&pair);
    let ir = std::fs::read(Folder::new().clang("old.c", source, "-c -emit-llvm")).unwrap();
    pair.add_replaceable("old.bc", ir).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| call(&pair, "f").unwrap());
        barrier.wait();
        pair.replace("new.ll", constant("f", 1)).unwrap();
        barrier.wait();
    });
    pair.replace("newer.ll", constant("f", 2)).unwrap();
    assert_eq!(pair.take_stdout(), "finished\ndestroyed\n");
}

#[test]
fn threads_see_each_replacement_in_order() {
    // The loop gets hot, so old bodies are being optimised as they go.
    let looping = |value| {
        format!(
            "define i32 @f() {{
            entry: br label %loop
            loop: %i = phi i32 [0, %entry], [%next, %loop]
              %next = add i32 %i, 1
              %done = icmp eq i32 %next, 100
              br i1 %done, label %end, label %loop
            end: %v = add i32 %next, {value}
              ret i32 %v
            }}"
        )
    };
    let jit = Jit::builder().tier(Tier::Stress).build().unwrap();
    jit.add_replaceable("f.ll", looping(0)).unwrap();
    let (f, done) = (jit.function::<(), i32>("f").unwrap(), AtomicBool::new(false));
    let watch = || {
        let mut latest = 100;
        while !done.load(Ordering::Relaxed) {
            let seen = f.call(()).unwrap();
            assert!((latest..=200).contains(&seen), "{seen} after {latest}");
            latest = seen;
        }
    };
    thread::scope(|scope| {
        (0..2).for_each(|_| drop(scope.spawn(watch)));
        let replaced = (1..=100).try_for_each(|value| jit.replace("f.ll", looping(value)).map(drop));
        done.store(true, Ordering::Relaxed);
        replaced.unwrap();
    });
    assert_eq!(f.call(()).unwrap(), 200);
}

/// Each starts something that runs the module's code after the call has returned, and that `finish` ends.
#[test]
fn the_programs_own_threads_and_children_keep_old_code() {
    const KEEPER: &str = r#"
        #include <pthread.h>
        #include <sys/wait.h>
        #include <unistd.h>
        static int gate[2];
        static pthread_t thread;
        void wait_at_gate(void) { char byte; read(gate[0], &byte, 1); }
        void start(void *(*work)(void *), int forks) {
            pipe(gate);
            if (!forks) pthread_create(&thread, 0, work, 0);
            else if (!fork()) _exit((long)work(0));
        }
        int finish(void) {
            void *result; int status;
            write(gate[1], "", 1);
            if (!thread) return wait(&status), WIFEXITED(status) ? WEXITSTATUS(status) : -1;
            return pthread_join(thread, &result), (long)result;
        }"#;
    let keeper = std::fs::read(Folder::new().clang("keeper.c", KEEPER, "-c -emit-llvm")).unwrap();
    for forks in [0, 1] {
        let jit = Jit::new().unwrap();
        jit.add_ir("keeper.bc", keeper.clone()).unwrap();
        let source = format!(
            "declare void @wait_at_gate()
            declare void @start(ptr, i32)
            define internal i64 @last() {{ ret i64 42 }}
            define internal i64 @work(ptr %unused) {{ call void @wait_at_gate()\n%v = call i64 @last()\nret i64 %v }}
            define i32 @f() {{ call void @start(ptr @work, i32 {forks})\nret i32 0 }}"
        );
        let module = jit.add_ir("guest.ll", source).unwrap();
        call(&jit, "f").unwrap();
        jit.remove(&module).unwrap();
        churn(&jit);
        assert_eq!(call(&jit, "finish").unwrap(), 42);
    }
}
