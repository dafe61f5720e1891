//! A small language compiled through `cranelift_module::Module`, and run in another process.
//!
//! Only this file knows of farjit. The parser and the translator would serve `cranelift-jit` unchanged.

mod parse;
mod translate;

use farjit::{Error, Jit};

const PROGRAM: &str = "
    fn fibonacci(n) { if n < 2 { n } else { fibonacci(n - 1) + fibonacci(n - 2) } }

    fn steps(n) {
        count = 0;
        while 1 < n {
            n = if n % 2 { 3 * n + 1 } else { n / 2 };
            count = count + 1
        };
        count
    }

    fn longest_below(limit) {
        best = 0;
        n = 1;
        while n < limit {
            if best < steps(n) { best = steps(n); report(n) } else { 0 };
            n = n + 1
        };
        best
    }

    fn divide(a, b) { a / b }
";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let jit = Jit::new()?;
    let mut module = jit.cranelift_module()?;
    let functions = translate::program(&mut module, &parse::program(PROGRAM)?)?;

    // A missing symbol is an error, and one that can be put right.
    if let Err(error) = module.finalize_definitions() {
        println!("not yet: {error}");
    }
    jit.define_host("report", |n: i64| {
        if n > 50_000 {
            println!("a new record at {n}");
        }
        0_i64
    })?;
    module.finalize_definitions()?;

    let fibonacci = module.function::<(i64,), i64>(functions["fibonacci"])?;
    println!("fibonacci(30) = {}", fibonacci.call((30,))?);
    let longest_below = module.function::<(i64,), i64>(functions["longest_below"])?;
    println!("longest_below(100000) = {}", longest_below.call((100_000,))?);

    // In this process, that would be the end.
    let crash: Error = module.function::<(i64, i64), i64>(functions["divide"])?.call((1, 0)).unwrap_err();
    println!("divide(1, 0): {crash}");
    Ok(())
}
