//! A front end that generates each function's IR only when the function is first called.
//!
//! `sum_N(x)` is `x + N + ... + 1`. Its body calls `sum_{N-1}`, which gets a stub and a callback in its turn.

use farjit::{Jit, Result};

/// Gives `sum_N` an address, and leaves its body for the first call.
fn declare(jit: &Jit, n: u32) -> Result<()> {
    let callback = jit.reserve_callback()?;
    let stub = jit.create_stub(callback.address())?;
    jit.add_absolute(&format!("sum_{n}"), stub.address())?;
    jit.set_action(&callback.clone(), move |jit| {
        println!("generating sum_{n}");
        if n > 0 {
            declare(jit, n - 1)?;
        }
        jit.add_ir(&format!("sum_{n}.ll"), generate(n))?;
        let body = jit.lookup(&format!("sum_{n}.body"))?.address();
        jit.redirect_stub(&stub, body)?;
        jit.release_callback(callback)?;
        Ok(body)
    })
}

fn generate(n: u32) -> String {
    let Some(less) = n.checked_sub(1) else { return "define i32 @sum_0.body(i32 %x) { ret i32 %x }".into() };
    format!(
        "declare i32 @sum_{less}(i32)
         define i32 @sum_{n}.body(i32 %x) {{
           %rest = call i32 @sum_{less}(i32 %x)
           %sum = add i32 %rest, {n}
           ret i32 %sum
         }}"
    )
}

fn main() -> Result<()> {
    let jit = Jit::new()?;
    declare(&jit, 3)?;
    declare(&jit, 1000)?;
    let sum = jit.function::<(i32,), i32>("sum_3")?;
    for x in [10, 20] {
        println!("calling sum_3({x})");
        println!("it gives {}", sum.call((x,))?);
    }
    Ok(())
}
