//! Takes a module through its life: added, loaded, given addresses, finalized, called and removed.

use std::sync::Arc;

use farjit::{Jit, Listener, LoadedModule, RemoteAddr, Result};

const COUNTER: &str = "
@count = internal global i32 1
@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 65535, ptr @start, ptr null }]
declare i32 @step()

define internal void @start() {
  store i32 100, ptr @count
  ret void
}

define i32 @next() {
  %count = load i32, ptr @count
  %step = call i32 @step()
  %next = add i32 %count, %step
  store i32 %next, ptr @count
  ret i32 %next
}";

struct Printer;

impl Listener for Printer {
    fn loaded(&self, module: &LoadedModule) {
        println!("listener: loaded {}", module.name);
    }

    fn freeing(&self, module: &LoadedModule) {
        println!("listener: freeing {}", module.name);
    }
}

fn main() -> Result<()> {
    let jit = Jit::new()?;
    jit.add_listener(Arc::new(Printer));
    let step = jit.add_ir("step.ll", "define i32 @step() { ret i32 5 }")?;
    let unused = jit.add_ir("unused.ll", "define i32 @unused() { ret i32 0 }")?;
    let counter = jit.add_ir("counter.ll", COUNTER)?;
    println!("counter.ll is {:?}", jit.module_state(&counter)?);

    let sections = jit.load(&counter)?;
    println!("counter.ll is {:?}", jit.module_state(&counter)?);
    for (section, address) in sections.iter().zip([0x2000_0000_0000, 0x3000_0000_0000]) {
        jit.map_section_address(&counter, &section.name, RemoteAddr(address))?;
        println!("{} goes to {address:#x}", section.name);
    }

    // This finalizes step.ll too, since counter.ll refers to it.
    jit.finalize(&counter)?;
    for (name, module) in [("counter.ll", &counter), ("step.ll", &step), ("unused.ll", &unused)] {
        println!("{name} is {:?}", jit.module_state(module)?);
    }
    println!("count is at {:?}", jit.lookup_in(&counter, "count")?.address());
    let next = jit.function::<(), i32>("next")?;
    println!("next() = {}, then {}", next.call(())?, next.call(())?);

    if let Err(error) = jit.remove(&step) {
        println!("{error}");
    }
    jit.remove_all(&[counter, step])?;
    if let Err(error) = next.call(()) {
        println!("{error}");
    }
    Ok(())
}
