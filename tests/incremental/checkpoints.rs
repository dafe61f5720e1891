//! Checkpoints and rollback in the library.

use std::io::{Read, Seek};
use std::sync::Arc;
use std::time::Duration;

use farjit::{Error, ExitStatus, Jit, Launch, RemoteAddr, Stream};

use crate::support::{call, children, library, rounds};

const COUNTER: &str = "@count = global i32 0
    define i32 @next() { %old = load i32, ptr @count  %new = add i32 %old, 1  store i32 %new, ptr @count  ret i32 %new }
    define i32 @crash() { store i32 99, ptr @count  store volatile i32 0, ptr null  ret i32 0 }
    define i32 @spin() { br label %again  again: br label %again }";

fn counter() -> Jit {
    let jit = Jit::new().unwrap();
    jit.add_ir("counter.ll", COUNTER).unwrap();
    assert_eq!(call(&jit, "next"), 1);
    jit
}

fn with_constructor(name: &str, body: &str) -> String {
    format!(
        "@llvm.global_ctors = appending global [1 x {{ i32, ptr, ptr }}] [{{ i32, ptr, ptr }} {{ i32 1, ptr @{name}, ptr null }}]
        define internal void @{name}() {{ {body} ret void }}"
    )
}

#[test]
fn globals_and_the_heap_come_back_after_each_kind_of_end() {
    let jit = &counter();
    let heap = jit.allocate_copy(b"before").unwrap();
    let checkpoint = jit.checkpoint().unwrap();
    let function = |name| jit.function::<(), i32>(name).unwrap();
    let ends: [&dyn Fn(); 4] = [
        &|| {
            assert_eq!(
                function("crash").call(()).unwrap_err().exit_status(),
                Some(ExitStatus::Signalled(libc::SIGSEGV))
            )
        },
        &|| {
            assert_eq!(
                jit.function::<i32, ()>("exit").unwrap().call(3).unwrap_err().exit_status(),
                Some(ExitStatus::Exited(3))
            )
        },
        &|| assert!(function("spin").call_within((), Duration::from_millis(20)).is_err()),
        &|| {},
    ];
    for end in ends {
        jit.write_bytes(heap, b"after!").unwrap();
        assert_eq!(call(jit, "next"), 2);
        end();
        jit.rollback(&checkpoint).unwrap();
        assert_eq!(jit.read_c_string(heap, 99).unwrap(), b"before");
    }
}

#[test]
fn a_rollback_stops_a_call_on_another_thread() {
    let jit = &counter();
    let (started, has_started) = std::sync::mpsc::sync_channel(1);
    let checkpoint = jit.checkpoint().unwrap();
    jit.define_host("started", move || started.send(()).unwrap()).unwrap();
    jit.add_ir("stuck.ll", "declare void @started()  define void @stuck() { call void @started()  br label %again  again: br label %again }").unwrap();
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| jit.function::<(), ()>("stuck").unwrap().call(()));
        has_started.recv().unwrap();
        assert!(jit.checkpoint().is_err());
        jit.rollback(&checkpoint).unwrap();
        assert!(caller.join().unwrap().is_err());
    });
    assert_eq!(call(jit, "next"), 2);
}

#[test]
fn several_checkpoints_are_independent() {
    let jit = &counter();
    let early = jit.checkpoint().unwrap();
    assert_eq!(call(jit, "next"), 2);
    let late = jit.checkpoint().unwrap();
    for (checkpoint, next) in [(&early, 2), (&late, 3), (&early, 2)] {
        jit.rollback(checkpoint).unwrap();
        assert_eq!(call(jit, "next"), next);
    }
    assert!(matches!(counter().rollback(&late), Err(Error::Stale)));
}

#[test]
fn host_functions_work_after_a_rollback() {
    let jit = &counter();
    jit.define_host("host", || 7).unwrap();
    let checkpoint = jit.checkpoint().unwrap();
    jit.rollback(&checkpoint).unwrap();
    assert_eq!(call(jit, "host"), 7);
}

#[test]
fn later_modules_go_and_replaced_functions_come_back() {
    let jit = &Jit::new().unwrap();
    jit.add_replaceable("old.ll", "define i32 @version() { ret i32 1 }").unwrap();
    assert_eq!(call(jit, "version"), 1);
    let checkpoint = jit.checkpoint().unwrap();
    for _ in 0..2 {
        let new = jit
            .add_replaceable(
                "new.ll",
                "@two = global i32 2  define i32 @version() { %x = load i32, ptr @two  ret i32 %x }",
            )
            .unwrap();
        assert_eq!(call(jit, "version"), 2);
        jit.rollback(&checkpoint).unwrap();
        assert!(matches!(jit.finalize(&new), Err(Error::Stale)));
        assert_eq!(call(jit, "version"), 1);
    }
}

#[test]
fn a_module_first_loaded_since_is_set_up_again() {
    let jit = &Jit::new().unwrap();
    let text =
        "@small = global i32 1  @local = thread_local global i32 20  @huge = global [33554432 x i8] zeroinitializer
        @made = global i32 0
        declare double @cbrt(double)
        define i32 @use() {
            %small = load i32, ptr @small  %local = load i32, ptr @local  %made = load i32, ptr @made
            %huge = load i32, ptr @huge  %root = call double @cbrt(double 6.4e10)  %whole = fptosi double %root to i32
            store i32 0, ptr @small  store i32 0, ptr @local  store i32 0, ptr @made  store i32 -1, ptr @huge
            %a = add i32 %small, %local  %b = add i32 %a, %made  %c = add i32 %b, %huge  %d = add i32 %c, %whole
            ret i32 %d
        }";
    jit.add_ir("lazy.ll", text.to_owned() + &with_constructor("make", "store i32 300, ptr @made")).unwrap();
    let checkpoint = jit.checkpoint().unwrap();
    for _ in 0..3 {
        assert_eq!(call(jit, "use"), 4321);
        jit.rollback(&checkpoint).unwrap();
    }
}

#[test]
fn a_later_module_stays_if_an_older_one_needs_it() {
    let jit = &Jit::new().unwrap();
    let caller =
        jit.add_ir("caller.ll", "declare i32 @late()  define i32 @early() { %x = call i32 @late()  ret i32 %x }");
    jit.finalize(&caller.unwrap()).unwrap();
    let checkpoint = jit.checkpoint().unwrap();
    let late = "@value = global i32 0  define i32 @late() { %x = load i32, ptr @value  ret i32 %x }".to_owned();
    jit.add_ir("late.ll", late + &with_constructor("make", "store i32 5, ptr @value")).unwrap();
    jit.add_ir("other.ll", COUNTER).unwrap();
    jit.rollback(&checkpoint).unwrap();
    assert_eq!(call(jit, "early"), 5);
    assert!(matches!(jit.lookup("next"), Err(Error::NotFound(_))));
}

#[test]
fn memory_that_was_freed_since_reads_as_zeros() {
    let jit = &Jit::new().unwrap();
    let dirty = || {
        let module = jit.add_ir("dirty.ll", "@data = global [8 x i64] zeroinitializer").unwrap();
        let at = jit.lookup("data").unwrap().address();
        assert_eq!(jit.read_value::<i64>(at).unwrap(), 0);
        jit.write_value(at, -1i64).unwrap();
        jit.remove(&module).unwrap();
        at
    };
    let holding_back = jit.checkpoint().unwrap();
    let first = dirty();
    let checkpoint = jit.checkpoint().unwrap();
    drop(holding_back);
    jit.rollback(&checkpoint).unwrap();
    drop(checkpoint);
    assert_eq!(dirty(), first);
}

#[test]
fn a_lost_checkpoint_says_why_and_harms_nothing() {
    let (jit, folder) = (&counter(), tempfile::tempdir().unwrap());
    let module = jit.add_ir("spare.ll", "@spare = global i8 0").unwrap();
    let checkpoint = jit.checkpoint().unwrap();
    jit.remove(&module).unwrap();
    assert!(jit.rollback(&checkpoint).unwrap_err().to_string().contains("removed"));
    let checkpoint = jit.checkpoint().unwrap();
    jit.add_library(library("singleton.cpp", folder.path())).unwrap();
    assert!(jit.rollback(&checkpoint).unwrap_err().to_string().contains("library"));
    assert_eq!(call(jit, "next"), 2);
}

#[test]
fn other_threads_rule_a_checkpoint_out_until_they_end() {
    let jit = &counter();
    let (thread, sleep) = (jit.allocate(8).unwrap(), jit.lookup("pause").unwrap().address());
    let null = RemoteAddr(0);
    assert_eq!(jit.function::<_, i32>("pthread_create").unwrap().call((thread, null, sleep, null)).unwrap(), 0);
    let refusal = jit.checkpoint().err().unwrap().to_string();
    assert!(refusal.contains("another thread is running"), "{refusal}");

    let id: u64 = jit.read_value(thread).unwrap();
    assert_eq!(jit.function::<_, i32>("pthread_cancel").unwrap().call(id).unwrap(), 0);
    assert_eq!(jit.function::<_, i32>("pthread_join").unwrap().call((id, null)).unwrap(), 0);
    jit.rollback(&jit.checkpoint().unwrap()).unwrap();
    assert_eq!(call(jit, "next"), 2);
}

#[test]
fn buffered_output_is_written_once() {
    let mut file = tempfile::tempfile().unwrap();
    let streams = [Stream::Null, Stream::Descriptor(Arc::new(file.try_clone().unwrap().into())), Stream::Inherit];
    let jit = Jit::builder().launch(Launch { streams, ..Launch::default() }).build().unwrap();
    let put = |byte: u8| jit.function::<i32, i32>("putchar").unwrap().call(byte.into()).unwrap();
    put(b'a');
    let checkpoint = jit.checkpoint().unwrap();
    for byte in *b"bc" {
        put(byte);
        jit.rollback(&checkpoint).unwrap();
    }
    put(b'd');
    drop(jit);
    let mut text = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
    assert_eq!(text, "abcd");
}

#[test]
fn no_process_is_left_behind_and_the_program_sees_none() {
    let jit = counter();
    let mut executors = Vec::new();
    for round in 0..rounds() / 4 {
        let checkpoint = jit.checkpoint().unwrap();
        assert_eq!(jit.function::<_, i32>("wait").unwrap().call(RemoteAddr(0)).unwrap(), -1);
        executors.push(call(&jit, "getpid") as u32);
        jit.rollback(&checkpoint).unwrap();
        assert_eq!(call(&jit, "next"), round + 2);
    }
    // Other tests have executors too, but each has a parent thread of its own.
    let last = call(&jit, "getpid").to_string();
    let lists = std::fs::read_dir("/proc/self/task").unwrap().flatten();
    let mut lists = lists.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok());
    assert_eq!(lists.find(|list| list.split_whitespace().any(|pid| pid == last)).unwrap().trim(), last);
    drop(jit);
    assert!(children(std::process::id()).iter().all(|pid| !executors.contains(pid) && pid.to_string() != last));
}
