//! The steps from an IR function to an artifact. They know nothing of addresses or of the running program.

use std::panic::{AssertUnwindSafe, catch_unwind};

use farjit_codegen::Clif;
use farjit_codegen::backend::{Callees, Compiler, Goal, Tiering};
use farjit_codegen::lower::Environment;
use farjit_ir::{Body, Cfg, ErrorKind};
use farjit_link::{Artifact, SectionKind};
use farjit_protocol::CpuFeatures;
use serde::{Deserialize, Serialize};

use crate::load::Function;
use crate::stats::{Count, Phase};
use crate::{Result, Stats};

/// One thread's compilers.
pub struct Pipeline<'a> {
    compiler: Compiler,
    features: CpuFeatures,
    stats: &'a Stats,
}

/// All that runs one function.
#[derive(Serialize, Deserialize)]
pub struct Code {
    pub artifact: Artifact,
    /// Optimised ways on from the loops of a baseline artifact, by the loop's number.
    pub loop_entries: Vec<(u32, Artifact)>,
}

impl From<Artifact> for Code {
    fn from(artifact: Artifact) -> Self {
        Self { artifact, loop_entries: Vec::new() }
    }
}

impl Code {
    /// The section in which it counts its own runs. Only code that has one is ever replaced.
    pub fn counters(&self) -> Option<usize> {
        self.artifact.sections.iter().position(|section| section.kind == SectionKind::Counters)
    }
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

    /// Compiles in one pass if that can be done, and otherwise with Cranelift.
    pub fn quickly(&mut self, function: Function<'_>, clif: &Clif, tiering: Tiering) -> Result<Artifact> {
        let Some(artifact) = self.stats.time(Phase::Baseline, || self.compiler.baseline(clif, tiering)) else {
            return self.optimise(function, clif);
        };
        self.stats.add(Count::ByBaseline, 1);
        Ok(artifact)
    }

    /// The optimiser's input for a goal, with callees inlined.
    pub fn prepare(&mut self, clif: &Clif, goal: Goal, counters: Option<&[u32]>, callees: &dyn Callees) -> Clif {
        self.stats.time(Phase::Inline, || self.compiler.prepare(clif, goal, counters, callees))
    }

    pub fn optimise(&mut self, function: Function<'_>, clif: &Clif) -> Result<Artifact> {
        let artifact = self.stats.time(Phase::Cranelift, || self.compiler.optimise(clif));
        artifact.map_err(|error| function.blame(cannot_compile(error.to_string())))
    }
}

fn cannot_compile(why: String) -> farjit_ir::Error {
    farjit_ir::Error::new(ErrorKind::Unsupported, why)
}
