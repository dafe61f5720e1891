//! The controller of one executor, from its first file to its end.

use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use farjit_protocol::{ExitStatus, Supervisor};

use crate::engine::Engine;
use crate::libraries::Libraries;
use crate::load::{Loader, Target};
use crate::stats::Phase;
use crate::threads::spawn_beside;
use crate::{Error, Input, Options, Result, Stats, cache, check};

pub struct Jit {
    executor: Arc<dyn Supervisor>,
    options: Options,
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
    pub fn new(executor: impl Supervisor + 'static, options: Options) -> Self {
        Self { executor: Arc::new(executor), options }
    }

    /// Compiles every definition of `input`, and gives the reason for each that cannot run.
    pub fn check(self, input: &Input) -> Result<Vec<Error>> {
        let mut loader = Loader::new()?;
        loader.add(input, self.target())?;
        Ok(check::faults(&loader.modules, self.target().features()?))
    }

    /// Links `inputs` with the shared `libraries`, given by name or path, and runs them from the function `entry`.
    ///
    /// If the program reaches something that cannot be compiled or linked, `on_error` hears why, and the process that
    /// did so exits with status 1. That may be a forked child, which the program outlives.
    pub fn run(
        self,
        inputs: &[Input],
        libraries: &[PathBuf],
        entry: &str,
        on_error: impl Fn(&Error) + Send + Sync + 'static,
    ) -> Result<Finished> {
        let (target, stats) = (self.target(), Stats::default());
        // The executor loads its libraries, and another thread searches the cache, while this one reads.
        let mut libraries = Libraries::start_loading(libraries, target.executor)?;
        let engine = thread::scope(|scope| -> Result<_> {
            let search = cache::search(inputs, entry, target).and_then(|search| spawn_beside(scope, search).ok());
            let mut loader = Loader::new()?;
            let entry = stats.time(Phase::Index, || {
                inputs.iter().try_for_each(|input| loader.add(input, target))?;
                loader.entry(entry, target)
            })?;
            stats.time(Phase::SetUp, || libraries.supply(&mut loader.program, target, &stats))?;
            let engine = Engine::new(
                self.executor.clone(),
                self.options.clone(),
                target.features()?,
                loader,
                stats,
                Box::new(on_error),
            )?;
            engine.start(entry, &libraries, || search?.join().ok()?)?;
            Ok(engine)
        })?;
        let status = engine.stats.time(Phase::Run, || engine.serve_to_the_end())?;
        Ok(Finished { status, engine })
    }

    fn target(&self) -> Target<'_> {
        Target { executor: &*self.executor, options: &self.options }
    }
}
