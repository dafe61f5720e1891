//! The steps from an IR function to an artifact. They know nothing of addresses or of the running program.

pub mod untrusted;

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use farjit_codegen::Clif;
use farjit_codegen::backend::{Callees, Compiler, Goal, Tiering};
use farjit_codegen::lower::Environment;
use farjit_ir::{Body, Cfg, ErrorKind};
use farjit_link::{Artifact, SectionKind};
use farjit_protocol::CpuFeatures;
use serde::{Deserialize, Serialize};

use crate::clif::Batch;
use crate::load::{Function, Unit};
use crate::stats::{Count, Phase};
use crate::{Options, Result, Stats};

/// A compiler that has seen a function with more instructions holds too much memory to be worth keeping.
const SMALL_FUNCTION: usize = 2000;

thread_local! {
    /// A client's thread makes a pipeline for each look-up, and a new compiler costs as much as a small function.
    static SPARE: Cell<Option<(CpuFeatures, Box<Compiler>)>> = const { Cell::new(None) };
}

/// One thread's compilers.
pub struct Pipeline<'a> {
    /// Taken at the first use.
    compiler: Option<Box<Compiler>>,
    has_grown: bool,
    features: CpuFeatures,
    options: &'a Options,
    stats: &'a Stats,
}

/// A function as its source has it.
#[expect(clippy::large_enum_variant, reason = "it is only passed from one step to the next")]
pub enum Decoded<'a> {
    Ir(&'a farjit_codegen::lower::Unit, Body, Cfg),
    Clif(&'a Batch),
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
    pub fn new(features: CpuFeatures, options: &'a Options, stats: &'a Stats) -> Self {
        Self { compiler: None, has_grown: false, features, options, stats }
    }

    fn compiler(&mut self, input: &Clif) -> &mut Compiler {
        self.has_grown |= input.function.dfg.num_insts() > SMALL_FUNCTION;
        self.compiler.get_or_insert_with(|| match SPARE.try_with(Cell::take) {
            Ok(Some((features, spare))) if features == self.features => spare,
            _ => Box::new(Compiler::new(self.features)),
        })
    }

    /// Does some work on `function`, so that a panic is only that function's error.
    pub fn guarded<T>(&mut self, function: &Function, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let _span = tracing::trace_span!("function", message = %function.name()).entered();
        catch_unwind(AssertUnwindSafe(|| work(self))).unwrap_or_else(|panic| {
            self.compiler = None;
            let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Err(function.blame(cannot_compile(format!("a bug in farjit: {}", message.unwrap_or("it panicked")))))
        })
    }

    pub fn decode<'f>(&self, function: &'f Function) -> Result<Decoded<'f>> {
        match &*function.unit {
            Unit::Ir(unit) => {
                let module = unit.module();
                self.admit(function, || untrusted::admit_encoding(module, function.id()))?;
                let (body, cfg) = self.stats.time(Phase::Decode, || module.body(function.id()))?;
                self.admit(function, || untrusted::admit_body(module, &body))?;
                Ok(Decoded::Ir(unit, body, cfg))
            }
            Unit::Clif(batch) => Ok(Decoded::Clif(batch)),
        }
    }

    pub fn lower(&self, function: &Function, decoded: Decoded<'_>, environment: &dyn Environment) -> Result<Clif> {
        let clif = self.stats.time(Phase::Lower, || match decoded {
            Decoded::Ir(unit, body, cfg) => {
                unit.function(body, cfg, environment).map_err(|error| function.blame(error))
            }
            Decoded::Clif(batch) => batch
                .clif(function.symbol.index)
                .ok_or_else(|| function.blame(cannot_compile("it came as machine code".into()))),
        })?;
        self.admit(function, || untrusted::admit_clif(&clif))?;
        Ok(clif)
    }

    /// Makes a check that only untrusted code needs.
    fn admit(&self, function: &Function, check: impl FnOnce() -> farjit_ir::Result<()>) -> Result<()> {
        if !self.options.untrusted {
            return Ok(());
        }
        untrusted::admit_more(self.options, self.stats).and_then(|()| check()).map_err(|error| function.blame(error))
    }

    /// Compiles in one pass if that can be done, and otherwise with Cranelift.
    pub fn quickly(&mut self, function: &Function, clif: &Clif, tiering: Tiering) -> Result<Artifact> {
        let Some(artifact) = self.stats.time(Phase::Baseline, || self.compiler(clif).baseline(clif, tiering)) else {
            return self.optimise(function, clif);
        };
        self.stats.add(Count::ByBaseline, 1);
        Ok(artifact)
    }

    /// The optimiser's input for a goal, with callees inlined.
    pub fn prepare(&mut self, clif: &Clif, goal: Goal, counters: Option<&[u32]>, callees: &dyn Callees) -> Clif {
        self.stats.time(Phase::Inline, || self.compiler(clif).prepare(clif, goal, counters, callees))
    }

    pub fn optimise(&mut self, function: &Function, clif: &Clif) -> Result<Artifact> {
        let artifact = self.stats.time(Phase::Cranelift, || self.compiler(clif).optimise(clif));
        artifact.map_err(|error| function.blame(cannot_compile(error.to_string())))
    }
}

impl Drop for Pipeline<'_> {
    fn drop(&mut self) {
        if let Some(compiler) = self.compiler.take().filter(|_| !self.has_grown) {
            _ = SPARE.try_with(|spare| spare.set(Some((self.features, compiler))));
        }
    }
}

fn cannot_compile(why: String) -> farjit_ir::Error {
    farjit_ir::Error::new(ErrorKind::Unsupported, why)
}
