//! Runs a whole program through an interface other than `farjit run`, and prints what the program prints.

use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use farjit::{Jit, Plugin, PluginLimits, RemoteAddr};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

pub fn run(interface: &str, file: &str, libraries: &[String]) -> Result<()> {
    let status = match interface {
        "library" => library(file, libraries)?,
        "plugin" => plugin(file, libraries)?,
        "repl" => repl(file, libraries)?,
        _ => return Err(format!("there is no interface `{interface}`").into()),
    };
    if status == 0 { Ok(()) } else { Err(format!("main gave {status}").into()) }
}

fn library(file: &str, libraries: &[String]) -> Result<i32> {
    let jit = Jit::new()?;
    for library in libraries {
        if library.ends_with(".a") { jit.add_archive(library, fs::read(library)?) } else { jit.add_library(library) }?;
    }
    jit.add_file(file)?;
    Ok(jit.run_main([file])?)
}

fn plugin(file: &str, libraries: &[String]) -> Result<i32> {
    let limits =
        PluginLimits { call_time: Duration::from_secs(100), threads: 100, memory: 1 << 30, ..Default::default() };
    // SQLite sorts in a temporary file.
    let builder = Plugin::builder().limits(limits).env("WORK").allow_write("/var/tmp");
    let plugin = libraries.iter().fold(builder, |builder, library| builder.library(library)).load(file)?;
    // Rust's `main` has parameters, and that of the C drivers has none.
    let status = match plugin.function::<(), i32>("main") {
        Ok(main) => main.call(())?,
        Err(_) => plugin.function::<(i32, RemoteAddr), i32>("main")?.call((0, RemoteAddr(0)))?,
    };
    io::stdout().write_all(&plugin.take_output())?;
    Ok(status)
}

fn repl(file: &str, libraries: &[String]) -> Result<i32> {
    let mut repl = Command::new(env::current_exe()?.with_file_name("farjit"));
    // The REPL loads files, and finds the system's libraries by itself.
    let files = libraries.iter().filter(|library| library.contains('/'));
    let mut repl = repl.arg("repl").args(files).arg(file).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    repl.stdin.take().ok_or("no pipe")?.write_all(b":call main\n")?;
    let output = String::from_utf8(repl.wait_with_output()?.stdout)?;
    let (printed, status) = output.trim_end().rsplit_once('\n').ok_or("the REPL gave no result")?;
    println!("{printed}");
    Ok(status.parse()?)
}
