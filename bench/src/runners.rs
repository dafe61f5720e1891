//! The ways to run a program, and the command for each.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::corpus::Program;
use crate::{Result, list};

const LLVM_VERSION: u32 = 22;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Runner {
    Native,
    /// With an empty cache.
    Farjit,
    /// With the cache that earlier runs have filled.
    FarjitWarm,
    FarjitSandboxed,
    FarjitOneCore,
    FarjitTwoCores,
    /// With the executor a round trip of 10 ms away.
    FarjitFar,
    FarjitFarWarm,
    /// `Jit::run_main`.
    Library,
    Plugin,
    Repl,
    /// To a listener on loopback.
    Push,
    /// From a new server on loopback.
    Pull,
    Lli,
    LliO0,
    LliLazy,
    LliRemote,
    Tpde,
    /// Links the prebuilt object, whatever form the others are given.
    Jitlink,
}

impl Runner {
    pub fn heading(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Farjit => "farjit",
            Self::FarjitWarm => "farjit, warm",
            Self::FarjitSandboxed => "farjit, sandboxed",
            Self::FarjitOneCore => "farjit, one core",
            Self::FarjitTwoCores => "farjit, two cores",
            Self::FarjitFar => "farjit, remote",
            Self::FarjitFarWarm => "farjit, remote and warm",
            Self::Library => "library",
            Self::Plugin => "plugin",
            Self::Repl => "REPL",
            Self::Push => "push",
            Self::Pull => "pull",
            Self::Lli => "lli",
            Self::LliO0 => "lli, MCJIT -O0",
            Self::LliLazy => "lli, lazy",
            Self::LliRemote => "lli, remote",
            Self::Tpde => "tpde-lli",
            Self::Jitlink => "llvm-jitlink, out of process",
        }
    }

    /// Peers cannot run every program, and that is a result like any other.
    pub fn is_peer(self) -> bool {
        matches!(self, Self::Lli | Self::LliO0 | Self::LliLazy | Self::LliRemote | Self::Tpde | Self::Jitlink)
    }

    /// A plugin is one file.
    pub fn takes(self, program: &Program) -> bool {
        self != Self::Plugin || !program.libraries.iter().any(|library| is_archive(library))
    }

    pub fn is_warm(self) -> bool {
        matches!(self, Self::FarjitWarm | Self::FarjitFarWarm)
    }

    pub fn is_far(self) -> bool {
        matches!(self, Self::FarjitFar | Self::FarjitFarWarm)
    }

    pub fn cores(self) -> Option<usize> {
        match self {
            Self::FarjitOneCore => Some(1),
            Self::FarjitTwoCores => Some(2),
            _ => None,
        }
    }
}

pub struct Tools {
    /// The folder of LLVM's programs.
    pub llvm: PathBuf,
    pub farjit: PathBuf,
    /// The program that drives the interfaces which are not commands.
    host: PathBuf,
    tpde: Option<PathBuf>,
    orc_runtime: PathBuf,
}

impl Tools {
    pub fn find(farjit: PathBuf, tpde: Option<PathBuf>) -> Result<Self> {
        let lli = on_path(&format!("lli-{LLVM_VERSION}")).ok_or(format!("lli-{LLVM_VERSION} is not installed"))?;
        let llvm = lli.canonicalize()?.with_file_name("");
        let runtimes = list(&llvm.join(format!("../lib/clang/{LLVM_VERSION}/lib/linux")))?;
        let orc_runtime =
            runtimes.into_iter().find(|path| path.ends_with(format!("liborc_rt-{}.a", env::consts::ARCH)));
        let orc_runtime = orc_runtime.ok_or(format!("libclang-rt-{LLVM_VERSION}-dev is not installed"))?;
        let host = env::current_exe()?.with_file_name("farjit-calls");
        Ok(Self { llvm, farjit, host, tpde: tpde.or_else(|| on_path("tpde-lli")), orc_runtime })
    }

    /// Those of `runners` that are installed.
    pub fn available(&self, runners: &[Runner]) -> Vec<Runner> {
        runners.iter().copied().filter(|&runner| runner != Runner::Tpde || self.tpde.is_some()).collect()
    }

    /// `form` is the extension of the file to run, and `route` the flags that lead to a far executor.
    pub fn command(&self, runner: Runner, program: &Program, form: &str, route: &[OsString]) -> Command {
        let libraries = |option: &'static str| {
            let flag = move |library| if is_archive(library) { "--extra-archive" } else { option };
            program.libraries.iter().map(move |library| format!("{}={library}", flag(library)))
        };
        let routed = |flags: &[&str]| [flags.iter().map(Into::into).collect(), route.to_vec()].concat();
        let hosted = |interface: &str| {
            let mut command = Command::new(&self.host);
            command.arg(interface).arg(program.file(form)).args(&program.libraries);
            command
        };
        let start = |tool: &Path, words: &[OsString], option, form| {
            let mut command = Command::new(tool);
            command.args(words).args(libraries(option)).arg(program.file(form));
            command
        };
        let lli = |words: &[OsString]| start(&self.llvm.join("lli"), words, "--dlopen", form);
        match runner {
            Runner::Native => Command::new(program.file("native")),
            Runner::Farjit | Runner::FarjitWarm | Runner::FarjitOneCore | Runner::FarjitTwoCores => {
                start(&self.farjit, &["run".into()], "--dlopen", form)
            }
            // SQLite sorts in a temporary file.
            Runner::FarjitSandboxed => start(
                &self.farjit,
                &["run", "--sandbox", "--env=WORK", "--allow-write=/var/tmp"].map(Into::into),
                "--dlopen",
                form,
            ),
            Runner::FarjitFar | Runner::FarjitFarWarm => {
                start(&self.farjit, &routed(&["run", "--stats", "--env=WORK"]), "--dlopen", form)
            }
            Runner::Library => hosted("library"),
            Runner::Plugin => hosted("plugin"),
            Runner::Repl => hosted("repl"),
            Runner::Push => start(&self.farjit, &routed(&["run", "--env=WORK"]), "--dlopen", form),
            Runner::Pull => start(&self.farjit.with_file_name("farjit-executor"), &routed(&["run"]), "--dlopen", form),
            Runner::Lli => lli(&[]),
            // Only MCJIT honours -O0.
            Runner::LliO0 => lli(&["--jit-kind=mcjit".into(), "-O0".into()]),
            Runner::LliLazy => lli(&["--jit-kind=orc-lazy".into()]),
            Runner::LliRemote => {
                let child = option("--mcjit-remote-process=", &self.llvm.join("lli-child-target"));
                lli(&["--jit-kind=mcjit".into(), "--remote-mcjit".into(), child])
            }
            Runner::Tpde => {
                // It has no option to load a library, and has the system's own loaded already.
                let paths: Vec<_> =
                    program.libraries.iter().map(String::as_str).filter(|name| name.contains('/')).collect();
                let mut command = Command::new(self.tpde.clone().unwrap_or_default());
                command.env("LD_PRELOAD", paths.join(":")).arg(program.file(form));
                command
            }
            Runner::Jitlink => {
                let executor = option("--oop-executor=", &self.llvm.join("llvm-jitlink-executor"));
                let words = [executor, option("--orc-runtime=", &self.orc_runtime)];
                start(&self.llvm.join("llvm-jitlink"), &words, "--preload", "o")
            }
        }
    }
}

fn is_archive(library: &str) -> bool {
    library.ends_with(".a")
}

fn option(name: &str, value: &Path) -> OsString {
    [name.as_ref(), value.as_os_str()].into_iter().collect()
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|path| path.is_file())
}
