//! Optimisation levels, and a client's passes.

use std::sync::{Arc, Mutex};

use farjit::ir::passes::Passes;
use farjit::ir::{BinaryOp, Level, Module, Op};
use farjit::{Jit, Options, RemoteAddr, Tier};

use crate::support::call;

/// Whether `@outer` runs a copy of `@inner`, which has `size` more instructions. A call would push a return address.
fn is_inlined(tier: Tier, level: Level, attribute: &str, size: usize) -> bool {
    let filler = "store volatile i32 1, ptr @sink\n".repeat(size);
    let text = format!(
        "@sink = global i32 0
        declare i32 @backtrace(ptr, i32)
        @frames = global [64 x ptr] zeroinitializer
        define internal i32 @inner() {attribute} {{ {filler} %depth = call i32 @backtrace(ptr @frames, i32 64)  ret i32 %depth }}
        define i32 @outer() {{
            %own = call i32 @backtrace(ptr @frames, i32 64)  %inner = call i32 @inner()
            %more = sub i32 %inner, %own  ret i32 %more
        }}"
    );
    let jit = &Jit::builder().tier(tier).build().unwrap();
    jit.add_ir_at(level, "levels.ll", text).unwrap();
    call(jit, "outer") == 0
}

#[test]
fn each_level_inlines_what_it_should() {
    let inlined = |attribute, size| Level::ALL.map(|level| is_inlined(Tier::Optimised, level, attribute, size));
    assert_eq!(inlined("alwaysinline", 1), [true; 4]);
    assert_eq!(inlined("", 1), [false, false, true, true]);
    assert_eq!(inlined("", 100), [false, false, false, true]);
    assert_eq!(inlined("noinline", 1), [false; 4]);
}

#[test]
fn only_level_3_optimises_before_there_is_a_profile() {
    assert_eq!(Level::ALL.map(|level| is_inlined(Tier::Auto, level, "", 1)), [false, false, false, true]);
    assert!(is_inlined(Tier::Auto, Level::O0, "alwaysinline", 1));
}

#[test]
fn level_0_is_never_optimised() {
    let jit = &Jit::new().unwrap();
    let text = "declare ptr @llvm.returnaddress(i32)
        define ptr @caller() noinline { %at = call ptr @llvm.returnaddress(i32 0)  ret ptr %at }
        define i32 @moves(i32 %trips) {
        entry:
            br label %loop
        loop:
            %trip = phi i32 [0, %entry], [%next, %loop]  %last = phi ptr [null, %entry], [%at, %loop]
            %moves = phi i32 [-1, %entry], [%sum, %loop]
            %at = call ptr @caller()  %moved = icmp ne ptr %at, %last  %one = zext i1 %moved to i32
            %sum = add i32 %moves, %one  %next = add i32 %trip, 1  %done = icmp eq i32 %next, %trips
            br i1 %done, label %end, label %loop
        end:
            ret i32 %sum
        }";
    jit.add_ir_at(Level::O0, "hot.ll", text).unwrap();
    assert_eq!(jit.function::<i32, i32>("moves").unwrap().call(50_000_000).unwrap(), 0);
}

#[test]
fn passes_change_every_module_and_see_only_the_bodies_that_run() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let noted = Arc::clone(&seen);
    let rename = |module: &mut Module| {
        module.find(b"old").into_iter().for_each(|old| module.rename(old, b"new"));
        Ok(())
    };
    let passes = Passes::default().verified().with(rename).with_body_pass("multiply", move |module, body, _| {
        noted.lock().unwrap().push(module.name(body.function).to_vec());
        for inst in &mut body.insts {
            if let Op::Binary { op: op @ BinaryOp::Add, .. } = &mut inst.op {
                *op = BinaryOp::Mul;
            }
        }
        Ok(true)
    });
    let jit = &Jit::builder().options(Options { passes, speculation: None, ..Options::default() }).build().unwrap();
    jit.add_ir("m.ll", "define i32 @old() { %x = add i32 6, 7  ret i32 %x }  define void @idle() { ret void }")
        .unwrap();
    assert_eq!(call(jit, "new"), 42);
    assert_eq!(*seen.lock().unwrap(), [b"new"]);
}

#[test]
fn a_faulty_pass_is_an_error() {
    let passes = Passes::default().verified().with_body_pass("truncate", |_, body, _| Ok(body.insts.pop().is_some()));
    let jit = Jit::builder().passes(passes).build().unwrap();
    jit.add_ir("m.ll", "define ptr @f() { ret ptr null }").unwrap();
    let error = jit.function::<(), RemoteAddr>("f").unwrap_err().to_string();
    assert!(error.contains("after the pass `truncate`"), "{error}");
}
