//! A client's own callbacks and stubs.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Barrier};

use farjit::{Callback, Error, Jit, RemoteAddr, Result};

use crate::kit::{compiled, eventually, fails_with};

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
    std::thread::scope(|scope| {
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
