//! The controller of one executor, from its first file to its end.

use std::path::PathBuf;
use std::sync::Arc;

use farjit_ir::Source;
use farjit_link::Namespace;
use farjit_protocol::{ExitStatus, Supervisor};

use crate::engine::Engine;
use crate::libraries::Libraries;
use crate::load::{Loader, Target};
use crate::stats::Phase;
use crate::{Error, Options, Result, Stats, check};

pub struct Jit {
    executor: Box<dyn Supervisor>,
    options: Options,
    loader: Loader,
    libraries: Libraries,
    stats: Stats,
}

/// A program that has run. Dropping this frees all that was read and compiled, which an exiting process can skip.
pub struct Finished {
    pub status: ExitStatus,
    engine: Arc<Engine>,
}

impl Finished {
    pub fn stats(&self) -> &Stats {
        &self.engine.stats
    }
}

impl Jit {
    /// The executor loads the shared `libraries`, given by name or path, while files are being added.
    pub fn new(executor: impl Supervisor + 'static, libraries: &[PathBuf], options: Options) -> Result<Self> {
        let libraries = Libraries::start_loading(libraries, &executor)?;
        Ok(Self { executor: Box::new(executor), options, loader: Loader::new()?, libraries, stats: Stats::default() })
    }

    /// Adds IR text, bitcode, an ELF object or an archive. `file` is how errors refer to it.
    pub fn add(&mut self, file: &str, source: Source, namespace: Namespace) -> Result<()> {
        let target = Target { executor: &*self.executor, options: &self.options };
        self.stats.time(Phase::Index, || self.loader.add(file, source, namespace, target))
    }

    /// Compiles every definition, and gives the reason for each that cannot run.
    pub fn check(self) -> Result<Vec<Error>> {
        let features = Target { executor: &*self.executor, options: &self.options }.features()?;
        Ok(check::faults(&self.loader.modules, features, self.options.tier))
    }

    /// Runs the program from the function `entry` until it ends.
    ///
    /// If it reaches something that cannot be compiled or linked, `on_error` hears why, and the process that did so
    /// exits with status 1. That may be a forked child, which the program outlives.
    pub fn run(self, entry: &str, on_error: impl Fn(&Error) + Send + Sync + 'static) -> Result<Finished> {
        let Self { executor, options, mut loader, mut libraries, stats } = self;
        let target = Target { executor: &*executor, options: &options };
        let (features, entry) = stats.time(Phase::SetUp, || -> Result<_> {
            let entry = loader.entry(entry, target)?;
            libraries.supply(&mut loader.program, target, &stats)?;
            Ok((target.features()?, entry))
        })?;
        let engine = Engine::new(executor, options, features, loader, stats, Box::new(on_error))?;
        engine.start(entry, &libraries)?;
        let status = engine.stats.time(Phase::Run, || engine.serve_to_the_end())?;
        Ok(Finished { status, engine })
    }
}
