//! GC frames in modules that build on one another, are replaced, or are plugins.

use farjit::{Jit, Plugin, Tier};

use crate::support::call;

/// `frames` counts those on farjit's list. The handlers only count how many are entered.
fn runtime(linkage: &str) -> String {
    format!(
        "@state = internal thread_local global ptr null
        @entered = internal global i32 0
        define {linkage} ptr @farjit_thread_state() {{ ret ptr @state }}
        define {linkage} void @farjit_enter_handler(ptr %buffer) {{ atomicrmw add ptr @entered, i32 1 monotonic  ret void }}
        define {linkage} void @farjit_leave_handlers(i32 %n) {{ atomicrmw sub ptr @entered, i32 %n monotonic  ret void }}
        define i32 @frames(ptr %root) {{
        entry:
            br label %walk
        walk:
            %link = phi ptr [@state, %entry], [%previous, %step]  %count = phi i32 [0, %entry], [%more, %step]
            %frame = load ptr, ptr %link  %is_end = icmp eq ptr %frame, null
            br i1 %is_end, label %end, label %step
        step:
            %previous = getelementptr i8, ptr %frame, i64 8  %more = add i32 %count, 1
            br label %walk
        end:
            ret i32 %count
        }}"
    )
}

const DECLARATIONS: &str = "
    declare ptr @llvm.farjit.gc.root()
    declare i32 @llvm.farjit.enter.handler()";

/// Gives `base` and the number of frames. Its loop is refused unless the call that leaves the handler is recognised.
fn rooted(base: i32) -> String {
    format!(
        "define i32 @rooted() {{
        entry:
            %root = call ptr @llvm.farjit.gc.root()
            br label %again
        again:
            %trip = phi i32 [0, %entry], [%next, %again]
            call i32 @llvm.farjit.enter.handler()
            %frames = call i32 @frames(ptr %root)
            call void @farjit_leave_handlers(i32 1)
            %next = add i32 %trip, 1  %done = icmp eq i32 %next, 3
            br i1 %done, label %end, label %again
        end:
            %sum = add i32 %frames, {base}
            ret i32 %sum
        }}"
    )
}

#[test]
fn the_runtime_may_be_internal_to_an_earlier_module() {
    for linkage in ["", "internal"] {
        let jit = &Jit::builder().incremental().build().unwrap();
        jit.add_ir("runtime", runtime(linkage)).unwrap();
        jit.add_ir("declarations", DECLARATIONS).unwrap();
        jit.add_ir("user", rooted(10)).unwrap();
        assert_eq!(call(jit, "rooted"), 11);
    }
}

#[test]
fn a_function_with_roots_is_replaced() {
    let imports = "declare i32 @frames(ptr)  declare void @farjit_leave_handlers(i32)";
    for tier in [Tier::Baseline, Tier::Stress] {
        let jit = &Jit::builder().tier(tier).build().unwrap();
        jit.add_ir("runtime", runtime("")).unwrap();
        jit.add_replaceable("first", "define i32 @rooted() { ret i32 0 }").unwrap();
        for base in [10, 20, 30] {
            jit.replace("next", [DECLARATIONS, imports, &rooted(base)].join("\n")).unwrap();
            assert_eq!(call(jit, "rooted"), base + 1);
        }
    }
}

#[test]
fn a_plugin_brings_its_own_runtime() {
    let plugin = Plugin::builder().load_bytes("gc.ll", [&runtime("internal"), DECLARATIONS, &rooted(10)].join("\n"));
    assert_eq!(plugin.unwrap().function::<(), i32>("rooted").unwrap().call(()).unwrap(), 11);
}

/// A function on the shadow stack whose root has this metadata.
fn shadowed(name: &str, metadata: i32, callee: &str) -> String {
    format!(
        "declare void @llvm.gcroot(ptr, ptr)
        declare i32 @{callee}()
        define i32 @{name}() gc \"shadow-stack\" {{
            %root = alloca ptr
            call void @llvm.gcroot(ptr %root, ptr inttoptr (i64 {metadata} to ptr))
            %result = call i32 @{callee}()
            ret i32 %result
        }}"
    )
}

/// Sums the metadata of the frames on the chain.
const WALKER: &str = "
    @llvm_gc_root_chain = external global ptr
    define i32 @walk() {
    entry:
        br label %walk
    walk:
        %link = phi ptr [@llvm_gc_root_chain, %entry], [%frame, %step]  %sum = phi i32 [0, %entry], [%more, %step]
        %frame = load ptr, ptr %link  %is_end = icmp eq ptr %frame, null
        br i1 %is_end, label %end, label %step
    step:
        %map.at = getelementptr i8, ptr %frame, i64 8  %map = load ptr, ptr %map.at
        %metadata.at = getelementptr i8, ptr %map, i64 8  %metadata = load i32, ptr %metadata.at
        %more = add i32 %sum, %metadata
        br label %walk
    end:
        ret i32 %sum
    }";

#[test]
fn the_shadow_stack_has_one_chain_as_modules_come_and_go() {
    for builder in [Jit::builder(), Jit::builder().incremental()] {
        let jit = &builder.build().unwrap();
        jit.add_ir("walker", WALKER).unwrap();
        jit.add_replaceable("inner", shadowed("inner", 1, "walk")).unwrap();
        assert_eq!(call(jit, "inner"), 1);
        for round in 2..6 {
            let outer = jit.add_ir("outer", shadowed("outer", 100, "inner")).unwrap();
            jit.replace("inner", shadowed("inner", round, "walk")).unwrap();
            assert_eq!(call(jit, "outer"), 100 + round);
            jit.remove(&outer).unwrap();
        }
    }
}
