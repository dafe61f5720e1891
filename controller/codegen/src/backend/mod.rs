//! CLIF to an artifact, by either tier.

mod baseline;
mod cranelift;
mod flow;
mod lsda;
mod output;
mod policy;
mod unwind;

use farjit_link::Artifact;
use farjit_protocol::CpuFeatures;

use crate::Clif;
pub use baseline::LOOP_ENTRIES_SECTION;
pub use policy::Tiering;

/// Why a function has no machine code.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Cranelift cannot compile it: {0}")]
    Cranelift(String),
    #[error("it needs {0}, which farjit's runtime does not have")]
    MissingRuntime(String),
}

/// Both tiers, with the memory that they reuse from one function to the next. Keep one for each thread.
pub struct Compiler {
    baseline: baseline::Baseline,
    cranelift: cranelift::Cranelift,
}

impl Compiler {
    pub fn new(features: CpuFeatures) -> Self {
        Self { baseline: baseline::Baseline::new(features), cranelift: cranelift::Cranelift::new(features) }
    }

    /// Compiles in one quick pass, or leaves the function to [`Self::optimise`].
    pub fn baseline(&mut self, clif: &Clif, tiering: Tiering) -> Option<Artifact> {
        self.baseline.compile(clif, tiering).ok()
    }

    /// Compiles as well as is possible in time that is about linear in the function's size.
    pub fn optimise(&mut self, clif: &Clif) -> Result<Artifact, Error> {
        self.cranelift.compile(clif)
    }
}
