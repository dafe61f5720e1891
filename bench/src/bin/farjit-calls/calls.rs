//! Calls, callbacks, memory and the life of an executor.

use std::thread;
use std::time::Duration;

use farjit::{Function, Jit, ModuleHandle, Result};

use crate::{mean, microseconds};

const COUNTER: &str = "
    declare i32 @host_next(i32)
    define i32 @count(i32 %limit) {
    start:
      br label %loop
    loop:
      %i = phi i32 [0, %start], [%next, %loop]
      %next = call i32 @host_next(i32 %i)
      %more = icmp slt i32 %next, %limit
      br i1 %more, label %loop, label %end
    end:
      ret i32 %next
    }";

fn add_adder(jit: &Jit, name: &str) -> Result<(ModuleHandle, Function<i32, i32>)> {
    let module =
        jit.add_ir("adder.ll", format!("define i32 @{name}(i32 %x) {{\n %y = add i32 %x, 1\n ret i32 %y\n}}"))?;
    Ok((module, jit.function(name)?))
}

fn check(function: &Function<i32, i32>, argument: i32, expected: i32) -> Result<()> {
    function.call(argument).map(|result| assert_eq!(result, expected))
}

pub fn call() -> Result<f64> {
    let jit = Jit::new()?;
    let (_, next) = add_adder(&jit, "next")?;
    mean(100_000, |i| check(&next, i, i + 1))
}

pub fn callback() -> Result<f64> {
    const CALLBACKS: i32 = 100_000;
    let jit = Jit::new()?;
    jit.define_host("host_next", |x: i32| x + 1)?;
    jit.add_ir("counter.ll", COUNTER)?;
    let count = jit.function("count")?;
    Ok(mean(1, |_| check(&count, CALLBACKS, CALLBACKS))? / f64::from(CALLBACKS))
}

pub fn after_idling() -> Result<f64> {
    let jit = Jit::new()?;
    let (_, next) = add_adder(&jit, "next")?;
    let time = |i| {
        thread::sleep(Duration::from_millis(10));
        microseconds(|| check(&next, i, i + 1))
    };
    let mut times = (0..31).map(time).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}

pub fn add_call_remove() -> Result<f64> {
    let jit = Jit::new()?;
    mean(2000, |i| {
        let (module, next) = add_adder(&jit, &format!("f{i}"))?;
        check(&next, i, i + 1)?;
        jit.remove(&module)
    })
}

pub fn write() -> Result<f64> {
    let jit = Jit::new()?;
    jit.add_ir("buffer.ll", "@buffer = global [1048576 x i8] zeroinitializer")?;
    let (buffer, bytes) = (jit.lookup("buffer")?.address(), vec![1; 1 << 20]);
    mean(200, |_| jit.write_bytes(buffer, &bytes))
}

/// `Jit::new` waits for the handshake, and dropping it waits until the process has gone.
pub fn start_and_stop() -> Result<f64> {
    mean(50, |_| Jit::new().map(drop))
}

pub fn first_result() -> Result<f64> {
    mean(30, |i| {
        let jit = Jit::new()?;
        check(&add_adder(&jit, "next")?.1, i, i + 1)
    })
}
