//! Adding modules, objects and libraries, and finding what they define.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::thread;

use farjit::testing::Pair;
use farjit::{CacheKey, Error, Jit, ModuleState, ObjectCache, Options, Partition, Tier};

use crate::kit::{Folder, call, constant, fails_with, forwarder, stat};

#[test]
fn a_module_waits_until_something_refers_to_it() {
    let jit = Jit::new().unwrap();
    let caller = jit.add_ir("caller.ll", forwarder("outer", "inner")).unwrap();
    let callee = jit.add_ir("callee.ll", constant("inner", 7)).unwrap();
    let unused = jit.add_ir("unused.ll", "define i32 @unused() { ret i64 1 }").unwrap();
    let states = || [&caller, &callee, &unused].map(|module| jit.module_state(module).unwrap());
    assert_eq!(states(), [ModuleState::Added; 3]);
    assert_eq!(call(&jit, "outer").unwrap(), 7);
    assert_eq!(states(), [ModuleState::Finalized, ModuleState::Finalized, ModuleState::Added]);
    assert_eq!(stat(&jit, "functions read"), 2);
    fails_with(jit.compile(&unused), "unused.ll:1");
}

#[test]
fn internal_names_are_found_only_on_request() {
    let jit = Jit::new().unwrap();
    let module = |n| format!("@secret = internal global i32 {n}\ndefine internal i32 @own() {{ ret i32 {n} }}");
    let modules = [1, 2].map(|n| jit.add_ir("module.ll", module(n)).unwrap());
    assert!(matches!(jit.lookup("secret"), Err(Error::NotFound(_))));
    for (module, n) in modules.iter().zip(1u32..) {
        let mut bytes = [0; 4];
        jit.read_bytes(jit.lookup_in(module, "secret").unwrap().address(), &mut bytes).unwrap();
        assert_eq!(u32::from_le_bytes(bytes), n);
    }
    let [first, second] = modules.map(|module| jit.lookup_in(&module, "own").unwrap().address());
    assert_ne!(first, second);
}

#[test]
fn objects_archives_and_libraries_link_with_ir() {
    let folder = Folder::new();
    let object = folder.clang("a.c", "int b(void); int a(void) { return b() + 1; }", "-c -fPIC");
    let member = folder.clang("b.c", "int c(void); int b(void) { return c() + 10; }", "-c -fPIC");
    let spare = folder.clang("spare.c", "int spare(void) { return 5; }", "-c -emit-llvm");
    let library = folder.clang("c.c", "int c(void) { return 100; }", "-shared -fPIC");
    let archive = folder.archive(&[member, spare]);

    let jit = Jit::new().unwrap();
    jit.add_ir("top.ll", forwarder("top", "a")).unwrap();
    jit.add_file(object).unwrap();
    fails_with(jit.add_file(&archive), "add_archive");
    jit.add_archive("lib.a", std::fs::read(archive).unwrap()).unwrap();
    jit.add_library(library).unwrap();
    assert_eq!(["top", "spare", "c"].map(|name| call(&jit, name).unwrap()), [111, 5, 100]);
    fails_with(jit.add_library("libabsent.so"), "libabsent.so");
}

#[test]
fn an_absolute_symbol_stands_for_its_address() {
    let jit = Jit::new().unwrap();
    jit.add_ir("seven.ll", constant("seven", 7)).unwrap();
    let other = jit.add_absolute("other", jit.lookup("seven").unwrap().address()).unwrap();
    let user = jit.add_ir("user.ll", forwarder("user", "other")).unwrap();
    assert_eq!(call(&jit, "user").unwrap(), 7);
    jit.remove_all(&[other, user]).unwrap();
    assert!(matches!(jit.lookup("other"), Err(Error::NotFound(_))));
}

#[test]
fn constructors_and_destructors_run_once_and_in_order() {
    const SOURCE: &str = r#"
        #include <cstdio>
        #include <cstdlib>
        struct Noisy { Noisy() { puts("object"); } ~Noisy() { puts("~object"); } } noisy;
        __attribute__((constructor(101))) static void early() { puts("early"); }
        __attribute__((destructor)) static void late() { puts("late"); }
        extern "C" int enlist() { return atexit([] { puts("handler"); }); }"#;
    let folder = Folder::new();
    for flags in ["-c -emit-llvm", "-c -fPIC"] {
        let pair = Pair::new();
        let module = pair.add_file(folder.clang("noisy.cpp", SOURCE, flags)).unwrap();
        assert_eq!(pair.take_stdout(), "");
        assert_eq!(call(&pair, "enlist").unwrap(), 0);
        pair.finalize(&module).unwrap();
        assert_eq!(pair.take_stdout(), "early\nobject\n");
        pair.run_destructors().unwrap();
        pair.remove(&module).unwrap();
        assert_eq!(pair.take_stdout(), "handler\n~object\nlate\n");
    }
}

#[test]
fn a_constructor_that_throws_spoils_only_its_module() {
    let folder = Folder::new();
    let source = r#"static int bad() { throw 1; } int value = bad(); extern "C" int get() { return value; }"#;
    let jit = Jit::new().unwrap();
    let module = jit.add_file(folder.clang("bad.cpp", source, "-c -emit-llvm")).unwrap();
    assert!(jit.lookup("get").is_err() && jit.lookup("get").is_err());
    jit.remove(&module).unwrap();
    jit.add_ir("good.ll", constant("get", 3)).unwrap();
    assert_eq!(call(&jit, "get").unwrap(), 3);
}

#[test]
fn an_ifunc_is_resolved() {
    let jit = Jit::new().unwrap();
    let ifunc = "@chosen = ifunc i32 (), ptr @choose\ndefine ptr @choose() { ret ptr @nine }\n";
    jit.add_ir("ifunc.ll", format!("{ifunc}{}", constant("nine", 9))).unwrap();
    assert_eq!(call(&jit, "chosen").unwrap(), 9);
}

#[test]
fn a_call_that_reaches_a_fault_is_an_error_and_the_executor_lives() {
    let jit = Jit::new().unwrap();
    jit.add_ir("lacking.ll", forwarder("lacking", "later")).unwrap();
    jit.add_ir("outer.ll", forwarder("outer", "broken")).unwrap();
    jit.add_ir("broken.ll", "define i32 @broken() { ret i64 1 }").unwrap();
    fails_with(jit.lookup("broken"), "broken.ll:1");
    for _ in 0..2 {
        fails_with(call(&jit, "lacking"), "undefined symbol `later`");
        fails_with(call(&jit, "outer"), "broken.ll:1");
    }
    let lacking = jit.function::<(), i32>("lacking").unwrap();
    jit.add_ir("later.ll", constant("later", 4)).unwrap();
    assert_eq!(lacking.call(()).unwrap(), 4);
}

#[test]
fn a_function_that_lacked_a_variable_links_once_it_exists() {
    let jit = Jit::new().unwrap();
    jit.add_ir("get.ll", "@v = external global i32\ndefine i32 @get() { %v = load i32, ptr @v\nret i32 %v }").unwrap();
    jit.add_ir("outer.ll", forwarder("outer", "get")).unwrap();
    fails_with(call(&jit, "outer"), "undefined symbol `v`");
    fails_with(jit.lookup("get"), "undefined symbol `v`");
    jit.add_ir("v.ll", "@v = global i32 6").unwrap();
    assert_eq!(call(&jit, "outer").unwrap(), 6);
}

#[test]
fn a_module_that_is_refused_leaves_no_trace() {
    let jit = Jit::new().unwrap();
    jit.add_ir("first.ll", constant("f", 1)).unwrap();
    fails_with(jit.add_ir("second.ll", constant("g", 2) + &constant("f", 2)), "duplicate symbol `f`");
    fails_with(jit.add_ir("third.ll", constant("g", 3) + "nonsense"), "third.ll:2");
    fails_with(jit.add_object("fourth.o", *b"\x7fELF"), "fourth.o");
    assert!(matches!(jit.lookup("g"), Err(Error::NotFound(_))));
    assert_eq!(call(&jit, "f").unwrap(), 1);
}

#[test]
fn run_main_passes_arguments_and_gives_the_status() {
    let source = r#"
        #include <stdio.h>
        int main(int argc, char **argv, char **envp) {
            for (; *argv; argv++) printf("[%s]", *argv);
            return envp ? argc : -1;
        }"#;
    let pair = Pair::new();
    pair.add_file(Folder::new().clang("main.c", source, "-c -emit-llvm")).unwrap();
    assert_eq!(pair.run_main(["main", "", "two words"]).unwrap(), 3);
    assert_eq!(pair.take_stdout(), "[main][][two words]");
}

#[test]
fn a_partition_says_what_is_compiled_together() {
    let next =
        Partition::Rule(Arc::new(|_, called| vec![farjit::ir::GlobalId(called.0 + 1), farjit::ir::GlobalId(99)]));
    for (partition, compiled) in [(Partition::Function, 1), (next, 2), (Partition::Module, 3), (Partition::Program, 3)]
    {
        let jit = Jit::builder().partition(partition).build().unwrap();
        jit.add_ir("three.ll", ["a", "b", "c"].map(|name| constant(name, 1)).concat()).unwrap();
        assert_eq!(call(&jit, "a").unwrap(), 1);
        assert_eq!(stat(&jit, "functions compiled"), compiled);
    }
}

#[derive(Default)]
struct InMemory(Mutex<HashMap<CacheKey, Vec<u8>>>);

impl ObjectCache for InMemory {
    fn load(&self, key: CacheKey) -> Option<Vec<u8>> {
        self.0.lock().unwrap().get(&key).cloned()
    }

    fn store(&self, key: CacheKey, entry: &[u8]) {
        self.0.lock().unwrap().insert(key, entry.to_vec());
    }
}

#[test]
fn a_cache_serves_a_module_among_other_modules() {
    for tier in [Tier::Baseline, Tier::Auto, Tier::Optimised] {
        let cache = Arc::new(InMemory::default());
        let compiles = |value: i32| {
            let options = Options { tier, speculation: None, ..Options::default() };
            let jit = Jit::builder().options(options).cache(cache.clone()).build().unwrap();
            (0..value).for_each(|n| drop(jit.add_ir("filler.ll", constant(&format!("filler{n}"), n)).unwrap()));
            jit.add_ir("outer.ll", forwarder("outer", "inner")).unwrap();
            jit.add_ir("inner.ll", constant("inner", value)).unwrap();
            assert_eq!(call(&jit, "outer").unwrap(), value);
            stat(&jit, "functions compiled") - stat(&jit, "optimised code reused")
        };
        assert!(compiles(1) > 0);
        assert_eq!(compiles(1), 0);
        assert_eq!(compiles(2), 1);
        cache.0.lock().unwrap().values_mut().for_each(|entry| *entry.last_mut().unwrap() ^= 1);
        assert!(compiles(2) > 0);
    }
}

#[test]
fn threads_add_call_and_remove_at_once() {
    let jit = Jit::builder().options(Options { background_threads: Some(1), ..Options::default() }).build().unwrap();
    let work = |thread: i32| {
        let (outer, inner) = (format!("outer{thread}"), format!("inner{thread}"));
        for round in 0..100 {
            let sources = [forwarder(&outer, &inner), constant(&inner, thread * 1000 + round)];
            let modules = sources.map(|source| jit.add_ir("module.ll", source).unwrap());
            assert_eq!(call(&jit, &outer).unwrap(), thread * 1000 + round);
            jit.remove_all(&modules).unwrap();
        }
    };
    thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
}
