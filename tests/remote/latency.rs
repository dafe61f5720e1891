//! Over a slow link, a program waits for few round trips however many functions it calls.

use std::fmt::Write;
use std::time::Duration;

use crate::machine::Machine;
use crate::proxy::Proxy;
use crate::support::{Scratch, finish};

trials![code_travels_ahead_of_the_program];

const FUNCTIONS: u64 = 400;
/// So long that even a loaded machine compiles several functions in one.
const ROUND_TRIP: Duration = Duration::from_millis(200);

/// A chain of calls that no guess would follow: some are on cold paths, and the rest go through pointers in data.
fn chain() -> String {
    let mut ir = "@go = global i1 true\ndefine i32 @f0(i32 %n) {\n  ret i32 %n\n}\n".to_owned();
    for number in 1..=FUNCTIONS {
        let callee = format!("@f{}", number - 1);
        let (find, callee) = match number % 2 {
            0 => (format!("%callee = load volatile ptr, ptr @p{number}"), "%callee"),
            _ => (String::new(), callee.as_str()),
        };
        let _ = write!(
            ir,
            "@p{number} = constant ptr @f{}
            define i32 @f{number}(i32 %n) {{
              %go = load volatile i1, ptr @go
              br i1 %go, label %rare, label %usual, !prof !0
            rare:
              {find}
              %inner = call i32 {callee}(i32 %n) cold
              %sum = add i32 %inner, 1
              ret i32 %sum
            usual:
              ret i32 0
            }}\n",
            number - 1
        );
    }
    ir + &format!(
        "define i32 @main() {{
          %sum = call i32 @f{FUNCTIONS}(i32 7)
          %status = sub i32 %sum, {FUNCTIONS}
          ret i32 %status
        }}
        !0 = !{{!\"branch_weights\", i32 1, i32 100000}}"
    )
}

fn code_travels_ahead_of_the_program() {
    let (here, machine) = (Scratch::new(), Machine::listening(""));
    here.write("chain.ll", &chain());
    let run = || {
        let proxy = Proxy::start(machine.socket_address(), ROUND_TRIP, None);
        let outcome = finish(&mut machine.run_through(proxy.address, &here, "--stats chain.ll")).exits(7);
        (outcome.stat("set-up round trips"), outcome.stat("blocking callbacks"))
    };
    let ((set_up, cold), warm) = (run(), run());
    assert!(set_up == 1 && cold <= 15, "{set_up} round trips of set-up, and {cold} for code");
    assert_eq!(warm, (1, 0));
}
