//! The steps from an IR function to an artifact. They know nothing of addresses or of the running program.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use farjit_codegen::Clif;
use farjit_codegen::backend::{Compiler, Tiering};
use farjit_codegen::lower::Environment;
use farjit_ir::{Body, Cfg, ErrorKind};
use farjit_link::Artifact;
use farjit_protocol::CpuFeatures;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::load::Function;
use crate::stats::{Count, Phase};
use crate::{Result, Stats, Tier};

/// One thread's compilers.
pub struct Pipeline<'a> {
    compiler: Compiler,
    features: CpuFeatures,
    stats: &'a Stats,
}

pub struct Compiled {
    pub artifact: Artifact,
    /// Whether it counts its own runs, so that optimised code may replace it.
    pub provisional: bool,
}

impl<'a> Pipeline<'a> {
    pub fn new(features: CpuFeatures, stats: &'a Stats) -> Self {
        Self { compiler: Compiler::new(features), features, stats }
    }

    /// Does some work on `function`, so that a panic is only that function's error.
    pub fn guarded<T>(&mut self, function: Function<'_>, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|panic| {
            self.compiler = Compiler::new(self.features);
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(function.blame(cannot_compile(format!("a bug in farjit: {}", message.unwrap_or("it panicked")))))
        })
    }

    pub fn decode(&self, function: Function<'_>) -> Result<(Body, Cfg)> {
        Ok(self.stats.time(Phase::Decode, || function.module().body(function.id()))?)
    }

    pub fn lower(
        &self,
        function: Function<'_>,
        (body, cfg): (Body, Cfg),
        environment: &dyn Environment,
    ) -> Result<Clif> {
        let clif = self.stats.time(Phase::Lower, || function.unit.function(body, cfg, environment));
        clif.map_err(|error| function.blame(error))
    }

    /// The code that a function starts with.
    pub fn first_tier(&mut self, function: Function<'_>, clif: &Clif, tier: Tier) -> Result<Compiled> {
        let tiering = match tier {
            Tier::Optimised => None,
            Tier::Baseline => Some(Tiering::Off),
            Tier::Auto => Some(Tiering::Auto),
            Tier::Stress => Some(Tiering::Stress),
        };
        let baseline = |tiering| self.stats.time(Phase::Baseline, || self.compiler.baseline(clif, tiering));
        let Some(artifact) = tiering.and_then(baseline) else {
            return Ok(Compiled { artifact: self.optimise(function, clif)?, provisional: false });
        };
        self.stats.add(Count::ByBaseline, 1);
        let provisional = artifact.sections.iter().any(|section| section.kind == farjit_link::SectionKind::Counters);
        Ok(Compiled { artifact, provisional })
    }

    pub fn optimise(&mut self, function: Function<'_>, clif: &Clif) -> Result<Artifact> {
        let artifact = self.stats.time(Phase::Cranelift, || self.compiler.optimise(clif));
        artifact.map_err(|error| function.blame(cannot_compile(error.to_string())))
    }
}

/// Calls `work` on each item, in about their order, from up to `threads` threads that include this one.
pub fn in_parallel<'a, T: Sync>(
    items: &[T],
    threads: usize,
    pipeline: impl Fn() -> Pipeline<'a> + Sync,
    work: impl Fn(&mut Pipeline<'a>, &T) + Sync,
) {
    let next = AtomicUsize::new(0);
    let share = || {
        let mut pipeline = pipeline();
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            work(&mut pipeline, item);
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads.min(items.len()) {
            // If a thread cannot be had, the others do its share.
            let _ = compiler_thread().spawn_scoped(scope, share);
        }
        share();
    });
}

/// Has as much stack as a main thread, so that it does not matter which thread compiles a function.
pub fn compiler_thread() -> thread::Builder {
    thread::Builder::new().name("compiler".into()).stack_size(8 << 20)
}

/// The CPUs that this process may run on. Unlike `available_parallelism`, this reads no files.
pub fn allowed_cpus() -> usize {
    let count = |cpus: CpuSet| (0..CpuSet::count()).filter(|&cpu| cpus.is_set(cpu) == Ok(true)).count();
    sched_getaffinity(Pid::from_raw(0)).map_or(1, count)
}

fn cannot_compile(why: String) -> farjit_ir::Error {
    farjit_ir::Error::new(ErrorKind::Unsupported, why)
}
