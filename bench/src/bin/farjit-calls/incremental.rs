//! The jobs of a language runtime: a long stream of modules, and a call in the REPL.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use farjit::{Error, Jit, Result};

use crate::{mean, microseconds};

/// The median over the 51 modules around the `nth`. Each updates a shared variable, and calls into an earlier module.
pub fn nth_module(nth: i32) -> Result<f64> {
    let jit = Jit::builder().incremental().build()?;
    jit.add_ir("first", "define i32 @f0(i32 %x) { ret i32 %x }")?;
    let mut times = Vec::new();
    for number in 1..=nth + 25 {
        let name = format!("f{number}");
        let text = format!(
            "@total = internal global i32 0
            define i32 @{name}(i32 %x) {{
                %old = load i32, ptr @total  %step = call i32 @f0(i32 %x)  %new = add i32 %old, %step
                store i32 %new, ptr @total  ret i32 %new
            }}"
        );
        times.push(microseconds(|| {
            jit.add_ir(&name, text)?;
            assert_eq!(jit.function::<i32, i32>(&name)?.call(1)?, number);
            Ok(())
        })?);
    }
    let last = &mut times[nth as usize - 26..];
    last.sort_by(f64::total_cmp);
    Ok(last[last.len() / 2])
}

/// From one `:call` to the next through pipes, which takes in the checkpoint between them.
pub fn repl_call() -> Result<f64> {
    let mut repl = Command::new(std::env::current_exe().map_err(Error::host)?.with_file_name("farjit"));
    let mut repl = repl.arg("repl").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().map_err(Error::host)?;
    let (mut input, output) = repl.stdin.take().zip(repl.stdout.take()).ok_or_else(|| Error::host("no pipes"))?;
    let mut answers = BufReader::new(output).lines();
    input.write_all(b"define i32 @next(i32 %x) { %y = add i32 %x, 1  ret i32 %y }\n").map_err(Error::host)?;
    let time = mean(300, |number| {
        input.write_all(format!(":call next {number}\n").as_bytes()).map_err(Error::host)?;
        assert_eq!(answers.next().transpose().map_err(Error::host)?, Some((number + 1).to_string()));
        Ok(())
    });
    drop(input);
    repl.wait().map_err(Error::host)?;
    time
}
