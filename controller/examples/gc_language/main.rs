//! A small Lisp with a moving collector and nested `try`, compiled to LLVM IR that uses the GC intrinsics.
//!
//! The collector runs at every allocation and spoils what it leaves behind, so one lost root gives a wrong answer.

mod emit;
mod syntax;

use std::error::Error;
use std::io;
use std::os::fd::OwnedFd;

use farjit::ir::passes::GcRuntime;
use farjit::{ExitStatus, Input, Jit, Launch, Options, Stream, Tier};

fn main() -> Result<(), Box<dyn Error>> {
    print!("{}", run(Tier::Auto)?);
    Ok(())
}

/// Returns what the program prints.
fn run(tier: Tier) -> Result<String, Box<dyn Error>> {
    let program = emit::module(&syntax::read(include_str!("program.lisp"))?)?;
    let inputs = [Input::new("program", program), Input::new("runtime.ll", include_str!("runtime.ll"))];
    let gc = GcRuntime {
        thread_state: "thread_state".into(),
        frames_offset: 8,
        enter_handler: "enter_handler".into(),
        leave_handlers: "leave_handlers".into(),
        handler_bytes: 208,
    };
    let (output, input) = io::pipe()?;
    let streams = [Stream::Null, OwnedFd::from(input).into(), Stream::Inherit];
    let finished = Jit::builder()
        .options(Options { tier, gc, ..Options::default() })
        .launch(Launch { streams, ..Launch::default() })
        .on_error(|error| eprintln!("{error}"))
        .run(&inputs, &[], "main")?;
    match finished.status {
        ExitStatus::Exited(0) => Ok(io::read_to_string(output)?),
        status => Err(format!("the program failed: {status:?}").into()),
    }
}

#[test]
fn the_answers_are_right_in_every_tier() {
    for tier in [Tier::Baseline, Tier::Optimised, Tier::Auto, Tier::Stress] {
        assert_eq!(run(tier).unwrap(), "60055\n40010\n45\n116800\n", "{tier:?}");
    }
}
