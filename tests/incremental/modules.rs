//! Modules that build on one another.

use std::fs;

use farjit::ir::Level;
use farjit::{Error, Jit, RemoteAddr};

use crate::support::{call, clang, library, rounds, snippet};

fn incremental() -> Jit {
    Jit::builder().incremental().build().unwrap()
}

#[test]
fn cpp_snippets_share_what_one_translation_unit_would() {
    // The optimiser runs one constructor itself, which changes their order as it does in a native build.
    for (flags, serials) in [(["-S", "-O0"], [123, 143]), (["-c", "-O2"], [213, 243])] {
        let jit = &incremental();
        let add = |name| jit.add_ir(name, clang(name, &[&["-std=c++17", "-emit-llvm"], &flags[..]].concat())).unwrap();
        let both = |name| ["first", "second"].map(|module| call(jit, &format!("{module}_{name}")));
        add("first.cpp");
        assert_eq!(call(jit, "first_serials"), serials[0]);
        add("second.cpp");
        assert_eq!(both("serials"), serials, "only the static with a constructor is made again");
        assert_eq!(both("singleton"), [11, 12]);
        assert_eq!(both("template"), [101, 102]);
        assert_eq!(both("static"), [8, 9]);
        assert_eq!(both("ticks"), [6, 7]);
        assert_eq!(std::thread::scope(|scope| scope.spawn(|| both("ticks")).join().unwrap()), [6, 7]);
        assert_eq!(both("which"), [1, 2]);
        assert_eq!(["same_address", "same_class", "catch_trouble"].map(|name| call(jit, name)), [1, 1, 42]);
    }
}

#[test]
fn a_librarys_weak_definitions_are_reused() {
    let folder = tempfile::tempdir().unwrap();
    for tier in [farjit::Tier::Auto, farjit::Tier::Optimised] {
        let jit = &Jit::builder().incremental().tier(tier).build().unwrap();
        jit.add_library(library("singleton.cpp", folder.path())).unwrap();
        assert_eq!(call(jit, "from_library"), 1106);
        jit.add_ir("module", clang("singleton.cpp", &["-c", "-emit-llvm", "-fPIC", "-DNAME=from_module"])).unwrap();
        assert_eq!([call(jit, "from_module"), call(jit, "from_library")], [1207, 1308]);
    }
}

/// The module lies about `abs`, so the result shows whose body ran.
#[test]
fn a_function_that_gives_way_can_still_be_inlined() {
    let text = "define linkonce_odr i32 @abs(i32 %x) { ret i32 7 }
        define i32 @use() { %x = call i32 @abs(i32 -5)  ret i32 %x }";
    let results = [Level::O0, Level::O3].map(|level| {
        let jit = &incremental();
        jit.add_ir_at(level, "module", text).unwrap();
        call(jit, "use")
    });
    assert_eq!(results, [5, 7]);
}

#[test]
fn each_module_keeps_its_own_start_up_symbols() {
    let jit = &incremental();
    let runtime =
        "define i32 @__cudaRegisterFatBinary(ptr %wrapper) { %magic = load i32, ptr %wrapper  ret i32 %magic }";
    jit.add_ir("runtime", runtime).unwrap();
    let text = fs::read_to_string(snippet("cuda.ll")).unwrap();
    for magic in ["11", "22"] {
        jit.add_ir("kernel", text.replace("MAGIC", magic)).unwrap();
    }
    assert_eq!([call(jit, "handle11"), call(jit, "handle22")], [11, 22]);
    let wrapper = |name| jit.read_value::<i32>(jit.lookup(name).unwrap().address()).unwrap();
    assert_eq!([wrapper("__cuda_fatbin_wrapper.module2"), wrapper("__cuda_fatbin_wrapper.module3")], [11, 22]);
}

#[test]
fn internals_are_reached_and_literals_are_not() {
    let jit = &incremental();
    let helper = |value| format!("@.str = private constant i8 0  define internal i32 @helper() {{ ret i32 {value} }}");
    jit.add_ir("old", helper(1)).unwrap();
    let newer = jit.add_ir("new", helper(2)).unwrap();
    assert_eq!(call(jit, "helper"), 2);
    jit.remove(&newer).unwrap();
    jit.add_ir("user", "declare hidden i32 @helper()  define i32 @use() { %x = call i32 @helper()  ret i32 %x }")
        .unwrap();
    assert_eq!(call(jit, "use"), 1);
    assert!(matches!(jit.lookup(".str"), Err(Error::NotFound(_))));
}

#[test]
fn an_internal_thread_local_is_reached() {
    let jit = &incremental();
    jit.add_ir("first", "@own = internal thread_local global i32 3").unwrap();
    jit.add_ir("second", "define i32 @get() { %x = load i32, ptr @own  ret i32 %x }").unwrap();
    assert_eq!(call(jit, "get"), 3);
}

#[test]
fn a_hidden_declaration_reaches_a_library() {
    let jit = &incremental();
    let text = "@environ = external hidden global ptr  define ptr @find() { ret ptr @environ }";
    jit.add_ir("near", text).unwrap();
    let found = jit.function::<(), RemoteAddr>("find").unwrap().call(()).unwrap();
    assert_eq!(found, jit.lookup("environ").unwrap().address());
}

#[test]
fn repeated_class_data_has_one_address() {
    let jit = &incremental();
    let address = |name: &str| {
        jit.add_ir(name, format!("@_ZTI1A = constant i64 1  define ptr @{name}() {{ ret ptr @_ZTI1A }}")).unwrap();
        jit.function::<(), RemoteAddr>(name).unwrap().call(()).unwrap()
    };
    assert_eq!(address("first"), address("second"));
}

#[test]
fn a_long_stream_of_modules() {
    let jit = &incremental();
    jit.add_ir("0", "@total = internal global i32 0").unwrap();
    for round in 1..=rounds() {
        let text = format!(
            "@total = internal global i32 0
            define internal i32 @step() {{ ret i32 {round} }}
            define i32 @f{round}() {{
                %old = load i32, ptr @total  %step = call i32 @step()  %new = add i32 %old, %step
                store i32 %new, ptr @total  ret i32 %new
            }}"
        );
        jit.add_ir("next", text).unwrap();
        assert_eq!(call(jit, &format!("f{round}")), round * (round + 1) / 2);
    }
}
