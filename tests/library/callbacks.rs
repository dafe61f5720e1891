//! A client's own callbacks and stubs.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use farjit::{Callback, Error, Jit, Options, Partition, RemoteAddr, Result};

use crate::kit::{self, call, compiled, eventually, fails_with, forwarder};

fn constant(jit: &Jit, value: i32) -> Result<RemoteAddr> {
    jit.add_ir("constant.ll", format!("define i32 @constant_{value}() {{ ret i32 {value} }}"))?;
    Ok(jit.lookup(&format!("constant_{value}"))?.address())
}

/// Reserves a callback, and names it `lazy`.
fn lazy(jit: &Jit) -> Callback {
    let callback = jit.reserve_callback().unwrap();
    jit.add_absolute("lazy", callback.address()).unwrap();
    callback
}

#[test]
fn racing_calls_share_one_action_and_keep_their_arguments() {
    const THREADS: usize = 4;
    let (jit, runs, start) = (Jit::new().unwrap(), Arc::new(AtomicU32::new(0)), Barrier::new(THREADS));
    let (callback, counted) = (lazy(&jit), runs.clone());
    jit.set_action(&callback, |_| panic!("this action is replaced")).unwrap();
    let action = move |jit: &Jit| {
        counted.fetch_add(1, Ordering::Relaxed);
        Ok(jit.lookup("ldexp")?.address())
    };
    jit.set_action(&callback, action).unwrap();
    let function = jit.function::<(f64, i32), f64>("lazy").unwrap();
    thread::scope(|scope| {
        for power in 0..THREADS as i32 {
            let (function, start) = (&function, &start);
            scope.spawn(move || {
                start.wait();
                assert_eq!(function.call((1.5, power)).unwrap(), 1.5 * f64::from(1 << power));
            });
        }
    });
    assert_eq!((function.call((1.0, 3)).unwrap(), runs.load(Ordering::Relaxed)), (8.0, 1));
    assert!(matches!(jit.set_action(&callback, |jit| constant(jit, 1)), Err(Error::Misuse(_))));
}

#[test]
fn an_action_adds_and_runs_modules_while_a_constructor_waits_for_it() {
    let constructed = |name: &str, callee: &str| {
        let source = format!(
            "int {callee}(void); static int value; int {name}(void) {{ return value; }}
             __attribute__((constructor)) static void start(void) {{ value = {callee}() + 1; }}"
        );
        compiled("constructed.c", &source, &["-emit-llvm"])
    };
    let (jit, inner) = (Jit::new().unwrap(), constructed("inner", "constant_40"));
    let action = move |jit: &Jit| {
        constant(jit, 40)?;
        jit.add_ir("inner.bc", inner)?;
        assert_eq!(jit.function::<(), i32>("inner")?.call(())?, 41);
        Ok(jit.lookup("inner")?.address())
    };
    jit.set_action(&lazy(&jit), action).unwrap();
    jit.add_ir("outer.bc", constructed("outer", "lazy")).unwrap();
    assert_eq!(jit.function::<(), i32>("outer").unwrap().call(()).unwrap(), 42);
}

#[test]
fn a_callback_that_cannot_answer_fails_the_call_and_says_why() {
    type Action = fn(&Jit) -> Result<RemoteAddr>;
    let actions: [(Option<Action>, _); 4] = [
        (None, "has no action"),
        (Some(|jit| Ok(jit.lookup("nowhere")?.address())), "nothing defines `nowhere`"),
        (Some(|_| Ok(RemoteAddr(0))), "null address"),
        (Some(|_| panic!("on purpose")), "panicked"),
    ];
    let jit = Jit::new().unwrap();
    for (action, why) in actions {
        let callback = jit.reserve_callback().unwrap();
        action.into_iter().for_each(|action| jit.set_action(&callback, action).unwrap());
        fails_with(jit.function_at::<(), i32>(callback.address()).call(()), why);
        jit.release_callback(callback).unwrap();
    }
}

#[test]
fn a_released_callback_is_stale_and_its_trampoline_starts_afresh() {
    let (jit, other) = (Jit::new().unwrap(), Jit::new().unwrap());
    let first = lazy(&jit);
    let function = jit.function::<(), i32>("lazy").unwrap();
    assert_eq!(jit.callback_at(first.address()).as_ref(), Some(&first));
    assert!(matches!(other.release_callback(first.clone()), Err(Error::Stale)));
    let target = constant(&jit, 1).unwrap();
    jit.set_action(&first, move |_| Ok(target)).unwrap();
    assert_eq!(function.call(()).unwrap(), 1);
    jit.release_callback(first.clone()).unwrap();
    assert_eq!(jit.callback_at(first.address()), None);

    // The action's thread may not have ended yet, which holds the trampoline back.
    eventually(|| jit.reserve_callback().unwrap().address() == first.address());
    let second = jit.callback_at(first.address()).unwrap();
    assert!(matches!(jit.set_action(&first, |jit| constant(jit, 3)), Err(Error::Stale)));
    jit.set_action(&second, |jit| constant(jit, 2)).unwrap();
    assert_eq!(function.call(()).unwrap(), 2);
}

#[test]
fn a_stub_and_its_pointer_follow_redirects_near_and_far() {
    let jit = Jit::new().unwrap();
    let stub = jit.create_stub(constant(&jit, 1).unwrap()).unwrap();
    jit.add_absolute("stub", stub.address()).unwrap();
    jit.add_absolute("pointer", stub.pointer()).unwrap();
    let through = "@pointer = external global ptr\ndefine i32 @through() {\n%f = load ptr, ptr @pointer\n%n = call i32 %f()\nret i32 %n\n}";
    jit.add_ir("through.ll", through).unwrap();
    let both = || ["stub", "through"].map(|name| jit.function::<(), i32>(name).unwrap().call(()).unwrap());
    assert_eq!(both(), [1; 2]);

    let far = jit.add_ir("far.ll", "define i32 @far() { ret i32 2 }").unwrap();
    jit.load(&far).unwrap();
    jit.map_section_address(&far, ".text", RemoteAddr(0x2000_0000_0000)).unwrap();
    for (target, value) in [(constant(&jit, 3).unwrap(), 3), (jit.lookup("far").unwrap().address(), 2)] {
        jit.redirect_stub(&stub, target).unwrap();
        assert_eq!(both(), [value; 2]);
    }
    jit.release_stub(stub.clone()).unwrap();
    let next = jit.create_stub(RemoteAddr(0x1000)).unwrap();
    assert_eq!(next.address(), stub.address());
    assert!(matches!(jit.redirect_stub(&stub, RemoteAddr(0x1000)), Err(Error::Stale)));
}

/// The thread that answers the executor is held up, so a demand outlasts its module and its trampoline is reused.
#[test]
fn a_demand_from_before_a_trampoline_was_reused_is_ignored() {
    let barrier = Arc::new(Barrier::new(2));
    let theirs = barrier.clone();
    let hold_up = Partition::Rule(Arc::new(move |module, called| {
        if module.name(called) == b"slow" {
            (0..2).for_each(|_| _ = theirs.wait());
        }
        Vec::new()
    }));
    let jit = &Jit::builder().partition(hold_up).build().unwrap();
    let add = |name: &str| {
        let caller = format!("define i32 @to_{name}() {{ %n = call i32 @{name}()  ret i32 %n }}");
        jit.add_ir(name, kit::constant(name, 1) + &caller).unwrap()
    };
    // The look-up compiles the function, which answers the demand.
    let overtake = |name: &str, wait: &dyn Fn()| {
        thread::scope(|scope| {
            let caller = scope.spawn(|| call(jit, &format!("to_{name}")).unwrap());
            wait();
            jit.lookup(name).unwrap();
            caller.join().unwrap();
        })
    };
    let [_, brief, _] = ["slow", "brief", "last"].map(add);
    overtake("slow", &|| _ = barrier.wait());
    overtake("brief", &|| thread::sleep(Duration::from_millis(200)));
    jit.remove(&brief).unwrap();
    let callbacks = [(); 2].map(|()| jit.reserve_callback().unwrap());
    barrier.wait();
    assert_eq!(call(jit, "to_last").unwrap(), 1);
    for (callback, value) in callbacks.iter().zip(2..) {
        jit.set_action(callback, move |jit| constant(jit, value)).unwrap();
        assert_eq!(jit.function_at::<(), i32>(callback.address()).call(()).unwrap(), value);
    }
}

#[test]
fn an_action_adds_a_module_while_a_resolver_waits_for_it() {
    let jit = Jit::new().unwrap();
    jit.set_action(&lazy(&jit), |jit| constant(jit, 5)).unwrap();
    jit.set_resolver(|jit, name| match name {
        "asked" => constant(jit, call(jit, "lazy")? + 1).map(Some),
        _ => Ok(None),
    });
    jit.add_ir("user.ll", forwarder("user", "asked")).unwrap();
    assert_eq!(call(&jit, "user").unwrap(), 6);
}

fn on_the_main_thread_only() -> Jit {
    Jit::builder().options(Options { main_thread_only: true, ..Options::default() }).build().unwrap()
}

const CONSTRUCTED: &str = "
    @llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 1, ptr @start, ptr null }]
    @value = internal global i32 0
    define internal void @start() { store i32 7, ptr @value  ret void }
    define i32 @get() { %value = load i32, ptr @value  ret i32 %value }";

#[test]
fn an_action_runs_a_constructor_while_the_only_thread_waits_for_it() {
    let jit = on_the_main_thread_only();
    jit.add_ir("constructed.ll", CONSTRUCTED).unwrap();
    jit.set_action(&lazy(&jit), |jit| Ok(jit.lookup("get")?.address())).unwrap();
    assert_eq!(call(&jit, "lazy").unwrap(), 7);
}

#[test]
fn a_host_function_adds_a_module_while_a_constructor_waits_for_its_thread() {
    struct Meeting(Arc<Barrier>);
    impl farjit::Listener for Meeting {
        fn loaded(&self, module: &farjit::LoadedModule) {
            (module.name == "constructed.ll").then(|| self.0.wait());
        }
    }
    let (jit, barrier) = (on_the_main_thread_only(), Arc::new(Barrier::new(2)));
    jit.add_listener(Arc::new(Meeting(barrier.clone())));
    jit.add_ir("constructed.ll", CONSTRUCTED).unwrap();
    let theirs = barrier.clone();
    let host = move |jit: &Jit| {
        (0..2).for_each(|_| _ = theirs.wait());
        constant(jit, 3).and_then(|_| call(jit, "constant_3"))
    };
    jit.define_host("host", host).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| assert_eq!(call(&jit, "host").unwrap(), 3));
        barrier.wait();
        assert_eq!(call(&jit, "get").unwrap(), 7);
    });
}

#[test]
fn closures_that_hold_handles_go_with_the_jit() {
    let (jit, token) = (Jit::new().unwrap(), Arc::new(()));
    let [first, second] = [(); 2].map(|()| (jit.function::<(), i32>("getpid").unwrap(), token.clone()));
    jit.set_action(&lazy(&jit), move |_| Ok({ first }.0.address())).unwrap();
    jit.set_resolver(move |_, _| Ok(Some(second.clone().0.address())));
    drop(jit);
    assert_eq!(Arc::strong_count(&token), 1);
}
