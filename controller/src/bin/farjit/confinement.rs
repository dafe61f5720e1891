//! The flags that sandbox and limit a program, for every command that starts executors.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use farjit_protocol::{Denial, Limits, Sandbox};

/// Far more than a program has use for, and far fewer than would starve the machine of process ids.
const SANDBOXED_THREADS: u32 = 1024;
/// Set-up takes milliseconds.
const SANDBOXED_REPLY: Duration = Duration::from_secs(30);

#[derive(Args)]
#[command(next_help_heading = "Sandbox and limits")]
pub struct Confinement {
    /// Do not trust the program: give it no files, network, processes or environment
    #[arg(long)]
    sandbox: bool,
    /// Let the sandboxed program read this file or folder
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    allow_read: Vec<PathBuf>,
    /// Let the sandboxed program read and write this file or folder
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    allow_write: Vec<PathBuf>,
    /// Give a sandboxed or remote program this environment variable
    #[arg(long, value_name = "NAME", value_parser = variable_name)]
    pub env: Vec<OsString>,
    /// Stop the program after this long, with status 124
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Stop the program, with status 137, if it occupies more memory than this, such as 256M
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    memory_limit: Option<u64>,
}

impl Confinement {
    /// `libraries` are those that the user has named, and so trusts.
    pub fn sandbox(&self, libraries: &[PathBuf]) -> Option<Sandbox> {
        self.sandbox.then(|| Sandbox {
            read: self.allow_read.clone(),
            write: self.allow_write.clone(),
            environment: self.env.clone(),
            libraries: libraries.into(),
            denial: Denial::Fails,
        })
    }

    pub fn limits(&self) -> Limits {
        Limits {
            time: self.timeout,
            reply: self.sandbox.then_some(SANDBOXED_REPLY),
            memory: self.memory_limit,
            threads: self.sandbox.then_some(SANDBOXED_THREADS),
        }
    }
}

fn variable_name(text: &str) -> Result<OsString, &'static str> {
    if text.contains('=') { Err("give only the name; the value comes from this environment") } else { Ok(text.into()) }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above zero, such as 2.5")
}

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let size = parse_size::Config::new().with_binary().parse_size(text).ok();
    size.filter(|&size| size > 0).ok_or("expected a size above zero, such as 256M or 2G")
}
