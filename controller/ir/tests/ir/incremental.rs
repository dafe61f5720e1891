//! The steps that let modules build on one another, and text that leaves its declarations to earlier modules.

use std::sync::Arc;

use farjit_ir::passes::incremental::{Origin, Reach, Scope, yielding};
use farjit_ir::{Module, print};

/// Adds a module, and gives its number and its text. `library` names what exists outside the scope.
fn add_beside(scope: &mut Scope, origin: Origin, library: &[&str], text: &str) -> (u64, String) {
    let mut module = Module::read_after("test.ll", Arc::new(text.to_owned()), scope).unwrap();
    let exists = |name: &[u8]| {
        scope.find(name).is_some_and(|entry| entry.reach == Reach::External)
            || library.iter().any(|known| known.as_bytes() == name)
    };
    let existing: Vec<_> = yielding(&module).filter(|&id| exists(module.name(id))).collect();
    let admitted = scope.admit(&mut module, origin, &existing).unwrap();
    let shown = (admitted.number(), print::module(&module).unwrap());
    scope.record(Arc::new(module), admitted);
    shown
}

fn add(scope: &mut Scope, text: &str) -> String {
    add_beside(scope, Origin::Snippet, &[], text).1
}

#[track_caller]
fn has(text: &str, lines: &[&str]) {
    for line in lines {
        assert!(text.contains(line), "no `{line}` in:\n{text}");
    }
}

#[test]
fn only_named_internals_reach_later_modules() {
    let scope = &mut Scope::default();
    let first = r#"@n = internal global i32 1
        @0 = internal global i32 2
        @.str = internal constant [1 x i8] c"a"
        @p = private global i32 3
        define internal i32 @f() { ret i32 1 }"#;
    has(&add(scope, first), &["@n.module1 = hidden alias i32, ptr @n", "@f.module1 = hidden alias"]);
    let mut names: Vec<_> = scope.names().map(|(name, _)| name).collect();
    names.sort();
    assert_eq!(names, [b"f", b"n"]);

    let (second, text) = add_beside(scope, Origin::Snippet, &[], "define internal i32 @f() { ret i32 2 }");
    has(&text, &["ret i32 2"]);
    has(&add(scope, "declare hidden i32 @f()"), &["declare i32 @f.module2()"]);
    scope.forget(second);
    has(&add(scope, "declare i32 @f()"), &["declare i32 @f.module1()"]);
}

#[test]
fn a_variable_is_shared_only_if_it_is_the_same() {
    let is_shared = |first: &str, second: &str| {
        let scope = &mut Scope::default();
        add(scope, first);
        add(scope, second).contains("v.module1 = external")
    };
    let pointer =
        |name, text| format!("@{name} = private constant [1 x i8] c\"{text}\"  @v = internal global ptr @{name}");
    let plain = "@v = internal global i32 1";
    assert!(is_shared(plain, plain));
    assert!(!is_shared(plain, "@v = internal global i32 2"));
    assert!(!is_shared(plain, "@v = internal global i64 1"));
    assert!(!is_shared(plain, "@v = internal thread_local global i32 1"));
    assert!(is_shared(&pointer(".str", "a"), &pointer(".str.1", "a")));
    assert!(!is_shared(&pointer(".str", "a"), &pointer(".str", "b")));
    let constructed =
        format!("{plain} define internal void @__cxx_global_var_init() {{ store i32 5, ptr @v  ret void }}");
    assert!(is_shared(&constructed, plain));
    assert!(!is_shared(&constructed, &constructed));
}

#[test]
fn a_guard_goes_with_its_variable() {
    let scope = &mut Scope::default();
    let local = |ty| format!("@_ZZL1fvE1x = internal global {ty} 0  @_ZGVZL1fvE1x = internal global i64 0");
    add(scope, &local("i32"));
    has(&add(scope, &local("i32")), &["@_ZGVZL1fvE1x.module1 = external"]);
    has(&add(scope, &local("i16")), &["@_ZGVZL1fvE1x = internal"]);
}

#[test]
fn weak_definitions_and_class_data_give_way() {
    let scope = &mut Scope::default();
    let text = "@_ZTV1A = constant i32 1
        @single = linkonce_odr global i32 0
        @in_library = weak global i32 0
        @other_name = weak_odr alias void (), ptr @inline
        define linkonce_odr void @inline() { ret void }
        define weak void @any() { ret void }";
    let (_, first) = add_beside(scope, Origin::Snippet, &["in_library"], text);
    has(&first, &["@_ZTV1A = weak_odr constant", "@single = linkonce_odr", "@in_library = external"]);
    let expected = [
        "@_ZTV1A = external constant",
        "@single = external",
        "declare void @other_name()",
        "define available_externally void @inline()",
        "declare void @any()",
    ];
    has(&add(scope, text), &expected);
}

#[test]
fn start_up_symbols_are_unique() {
    let scope = &mut Scope::default();
    let text = "@__cuda_fatbin_wrapper = constant i32 1  define void @__cuda_module_ctor() { ret void }";
    has(&add(scope, text), &["@__cuda_fatbin_wrapper.module1 = constant", "define void @__cuda_module_ctor.module1("]);
    has(&add(scope, text), &["@__cuda_fatbin_wrapper.module2 = constant", "define void @__cuda_module_ctor.module2("]);
}

#[test]
fn text_uses_earlier_globals_and_types() {
    let scope = &mut Scope::default();
    let first = r#"%pair = type { i32, i64 }
        @"a b" = thread_local global %pair zeroinitializer
        declare signext i8 @f(ptr byval(%pair), ...)"#;
    add(scope, first);
    let second = r#"%outer = type [2 x %pair] ; @nothing
        @copy = global %outer zeroinitializer
        define i8 @g() { %pair = call i8 (ptr, ...) @f(ptr byval(%pair) @"a b")  ret i8 %pair }"#;
    let expected = [
        r#"@"a b" = external thread_local global { i32, i64 }"#,
        "@copy = global [2 x { i32, i64 }]",
        "declare sign_extend i8 @f(ptr byval({ i32, i64 }), ...)",
    ];
    has(&add(scope, second), &expected);
    has(&add(scope, "%pair = type i8  @new = global %pair 1"), &["@new = global i8 1"]);
}
