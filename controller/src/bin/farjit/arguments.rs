//! The command line. `docs/command-line.md` describes it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{ArgMatches, Args, CommandFactory, FromArgMatches, Parser, Subcommand, ValueEnum};
use farjit::{Cache, Cpu, Namespace, Options, Partition, Tier};

use crate::spelling;

pub const DEFAULT_LEVEL: u8 = 2;

/// Runs LLVM IR and native objects, compiling each function when it is wanted, in a process of their own
#[derive(Parser)]
#[command(name = "farjit", version, propagate_version = true)]
pub enum Command {
    /// Run a program
    #[command(args_override_self = true)]
    Run(Box<Run>),
    /// Verify a whole file, and list whatever in it farjit cannot run
    Check {
        /// IR text or bitcode, an object, an archive, or C, C++ or Rust source; - for standard input
        file: PathBuf,
    },
    /// Look after the cache of compiled code
    #[command(subcommand)]
    Cache(CacheCommand),
}

#[derive(Subcommand)]
pub enum CacheCommand {
    /// Say where the cache is and what it holds
    Info,
    /// Remove everything from the cache
    Clear,
}

#[derive(Args)]
pub struct Run {
    /// IR text or bitcode, an object, an archive, or C, C++ or Rust source; - for standard input
    #[arg(default_value = "-")]
    pub file: PathBuf,
    /// The program's arguments
    pub args: Vec<OsString>,

    /// Load a shared library first
    #[arg(long, alias = "load", value_name = "LIB")]
    pub dlopen: Vec<PathBuf>,
    /// Link another IR module
    #[arg(long, value_name = "FILE")]
    extra_module: Vec<PathBuf>,
    /// Link another object
    #[arg(long, value_name = "FILE")]
    extra_object: Vec<PathBuf>,
    /// Link the members of an archive that are wanted
    #[arg(long, value_name = "FILE")]
    extra_archive: Vec<PathBuf>,
    /// Start here
    #[arg(long, value_name = "NAME", default_value = "main")]
    pub entry_function: String,
    /// What the program sees as argv[0], in place of FILE
    #[arg(long, value_name = "TEXT")]
    fake_argv0: Option<OsString>,

    /// Which compiler runs [default: auto]
    #[arg(long)]
    tier: Option<TierName>,
    /// 0 is --tier=baseline and 3 is --tier=optimised. Source files are compiled at this level
    #[arg(short = 'O', value_name = "LEVEL", default_value_t = DEFAULT_LEVEL, value_parser = clap::value_parser!(u8).range(..=3))]
    pub level: u8,
    /// Compile everything before the program starts
    #[arg(long, alias = "disable-lazy-compilation")]
    eager: bool,
    /// Compile no function before it is called
    #[arg(long)]
    no_speculation: bool,
    /// Neither read nor write the cache of compiled code
    #[arg(long)]
    no_cache: bool,
    /// Print counts and times to standard error at the end
    #[arg(long)]
    pub stats: bool,

    /// Compile a whole module when the first of its functions is called
    #[arg(long, hide_short_help = true)]
    per_module_lazy: bool,
    /// How many threads compile in the background [default: the spare CPUs]
    #[arg(long, value_name = "N", hide_short_help = true)]
    compile_threads: Option<u8>,
    /// Put later extra modules in this group, whose own definitions come first for them
    #[arg(long, value_name = "NAME", hide_short_help = true)]
    jd: Vec<String>,
    /// Keep the cache here
    #[arg(long, value_name = "DIR", hide_short_help = true)]
    object_cache_dir: Option<PathBuf>,
    /// Take no symbols from shared libraries
    #[arg(long, hide_short_help = true)]
    no_process_syms: bool,
    /// Use only the features of this CPU, such as x86-64-v2
    #[arg(long, value_name = "CPU", hide_short_help = true)]
    mcpu: Option<String>,
    /// Turn CPU features on or off, such as -avx2,+bmi
    #[arg(long, value_name = "FEATURES", value_delimiter = ',', hide_short_help = true)]
    mattr: Vec<String>,
    /// Take this for the target triple of every module
    #[arg(long, value_name = "TRIPLE", hide_short_help = true)]
    mtriple: Option<String>,

    /// Chooses among LLVM's engines, and has no effect
    #[arg(long = "force-interpreter", aliases = IGNORED_SWITCHES, hide = true)]
    _ignored_switch: bool,
    /// Chooses among LLVM's engines, and has no effect
    #[arg(long = "jit-kind", aliases = IGNORED_OPTIONS, hide = true)]
    _ignored_option: Option<OsString>,

    /// The group of each extra module.
    #[arg(skip)]
    groups: Vec<Namespace>,
}

const IGNORED_SWITCHES: [&str; 8] = [
    "verify-machineinstrs",
    "remote-mcjit",
    "use-mcjit",
    "enable-cache-manager",
    "disable-core-files",
    "emulated-tls",
    "fast-isel",
    "global-isel",
];

const IGNORED_OPTIONS: [&str; 10] = [
    "float-abi",
    "mcjit-remote-process",
    "jit-linker",
    "lljit-platform",
    "orc-runtime",
    "relocation-model",
    "code-model",
    "frame-pointer",
    "regalloc",
    "march",
];

#[derive(Clone, Copy, ValueEnum)]
enum TierName {
    /// Only the quick compiler, where it can
    Baseline,
    /// Only Cranelift
    #[value(alias = "optimized")]
    Optimised,
    /// The quick compiler first, then Cranelift for hot code
    Auto,
    /// Switch tiers at the first chance, to test the switch
    #[value(hide = true)]
    Stress,
}

impl Command {
    /// Reads this process's command line, and exits if it is wrong or asks for help.
    pub fn read() -> Self {
        let mut words = std::env::args_os().peekable();
        let program = words.next().unwrap_or_default();
        let name = Path::new(&program).file_name().unwrap_or_default().to_string_lossy();
        let is_lli = name == "lli" || name.starts_with("lli-");

        let grammar = Self::command();
        let (words, args) = match grammar.find_subcommand("run") {
            Some(run) if is_lli || words.next_if(|word| word == "run").is_some() => {
                let (flags, args) = spelling::normalise(run, words);
                ([vec![program, "run".into()], flags].concat(), args)
            }
            _ => (std::iter::once(program).chain(words).collect(), Vec::new()),
        };
        let matches = grammar.try_get_matches_from(words).unwrap_or_else(|error| exit(&error));
        let mut command = Self::from_arg_matches(&matches).unwrap_or_else(|error| exit(&error));
        if let (Self::Run(run), Some((_, matches))) = (&mut command, matches.subcommand()) {
            run.args = args;
            run.groups = module_groups(&run.jd, matches);
        }
        command
    }
}

/// As under lli, a wrong command line gives status 1.
fn exit(error: &clap::Error) -> ! {
    let _ = error.print();
    std::process::exit(error.use_stderr().into())
}

/// For each `--extra-module`, the group that the last `--jd` before it names. lli calls the first group `main`.
fn module_groups(names: &[String], matches: &ArgMatches) -> Vec<Namespace> {
    let places = |id| matches.indices_of(id).into_iter().flatten();
    let group = |module| {
        let (_, name) = places("jd").zip(names).take_while(|&(place, _)| place < module).last()?;
        let first_mention = names.iter().position(|other| other == name).filter(|_| name != "main")?;
        Some(Namespace(first_mention as u32 + 1))
    };
    places("extra_module").map(|module| group(module).unwrap_or(Namespace::MAIN)).collect()
}

impl Run {
    /// Every file to link, in order, with its group.
    pub fn files(&self) -> impl Iterator<Item = (&Path, Namespace)> {
        let modules = self.extra_module.iter().zip(self.groups.iter().copied());
        let native = self.extra_object.iter().chain(&self.extra_archive).map(|file| (file, Namespace::MAIN));
        [(&self.file, Namespace::MAIN)]
            .into_iter()
            .chain(modules)
            .chain(native)
            .map(|(file, group)| (file.as_path(), group))
    }

    pub fn argv(&self) -> Vec<OsString> {
        let name = self.fake_argv0.clone().unwrap_or_else(|| self.file.clone().into());
        std::iter::once(name).chain(self.args.iter().cloned()).collect()
    }

    pub fn options(&self) -> Options {
        let defaults = Options::default();
        Options {
            tier: match (self.tier, self.level) {
                (Some(TierName::Baseline), _) | (None, 0) => Tier::Baseline,
                (Some(TierName::Optimised), _) | (None, 3) => Tier::Optimised,
                (Some(TierName::Stress), _) => Tier::Stress,
                (Some(TierName::Auto) | None, _) => Tier::Auto,
            },
            partition: match (self.eager, self.per_module_lazy) {
                (true, _) => Partition::Program,
                (false, true) => Partition::Module,
                (false, false) => Partition::Function,
            },
            speculation: defaults.speculation.filter(|_| !self.no_speculation),
            background_threads: self.compile_threads.map(usize::from),
            cpu: Cpu { name: self.mcpu.clone(), features: self.mattr.clone() },
            triple: self.mtriple.clone(),
            library_symbols: !self.no_process_syms,
            cache: (!self.no_cache).then(|| Cache::from_environment(self.object_cache_dir.clone())).flatten(),
        }
    }
}
