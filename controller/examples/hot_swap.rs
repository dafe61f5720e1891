//! Replaces a function while other threads are calling it.

use std::thread;

use farjit::{Jit, Result};

/// Calls `price` until it has changed, without ever leaving the executor.
const SHOP: &str = "
declare i32 @price()
define i32 @wait_for_change(i32 %old) {
entry:
  br label %again
again:
  %now = call i32 @price()
  %same = icmp eq i32 %now, %old
  br i1 %same, label %again, label %changed
changed:
  ret i32 %now
}";

fn price(body: &str) -> String {
    format!("define i32 @price() {{ {body} }}")
}

fn main() -> Result<()> {
    let jit = Jit::new()?;
    jit.add_replaceable("price-1.ll", price("ret i32 100"))?;
    jit.add_ir("shop.ll", SHOP)?;
    let current = jit.function::<(), i32>("price")?;
    let wait_for_change = jit.function::<i32, i32>("wait_for_change")?;
    println!("the price is {}", current.call(())?);

    thread::scope(|scope| {
        let customers = [(); 2].map(|()| scope.spawn(|| wait_for_change.call(100)));

        // A replacement that does not compile changes nothing.
        if let Err(error) = jit.replace("price-2.ll", price("ret i32 %cheap")) {
            println!("refused: {}", error.to_string().lines().next().unwrap_or_default());
        }
        println!("the price is still {}", current.call(())?);

        jit.replace("price-3.ll", price("ret i32 80"))?;
        for customer in customers {
            println!("a customer saw it change to {}", customer.join().expect("a customer panicked")?);
        }
        Ok(())
    })
}
