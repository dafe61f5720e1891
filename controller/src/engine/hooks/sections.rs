//! The step between adding a module and finalizing it, in which a client chooses where its sections go.

use std::sync::Arc;

use farjit_codegen::backend::Tiering;
use farjit_link::{Artifact, Linker, Output, SectionKind, UnitId};
use farjit_protocol::{Protection, RemoteAddr};

use crate::compile::Pipeline;
use crate::engine::Engine;
use crate::load::Function;
use crate::stats::Count;
use crate::{Error, Jit, ModuleHandle, ModuleState, Result, Tier};

/// A part of a module that has one address.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Section {
    /// `.text`, `.rodata`, `.data` or `.bss` in a module that went through [`Jit::load`], and otherwise as in its file.
    pub name: String,
    /// What the program may do with it.
    pub protection: Protection,
    /// In bytes.
    pub size: u64,
    /// A power of two.
    pub align: u64,
    /// Known once it has been chosen, or the module has been finalized.
    pub address: Option<RemoteAddr>,
}

impl Jit {
    /// Compiles all of an added module, and gathers it into sections whose addresses can be chosen.
    ///
    /// This step is optional. A module that skips it is compiled a function at a time, and its hot code is optimised.
    /// One that takes it is compiled once and for all, without inlining. Either kind is finalized by
    /// [`Self::finalize`], or as soon as something refers to it.
    ///
    /// ```
    /// use farjit::{Jit, RemoteAddr};
    ///
    /// let jit = Jit::new()?;
    /// let module = jit.add_ir("answer.ll", "define i32 @answer() {\n ret i32 42\n}")?;
    /// jit.load(&module)?;
    /// jit.map_section_address(&module, ".text", RemoteAddr(0x2000_0000_0000))?;
    /// jit.finalize(&module)?;
    /// assert_eq!(jit.lookup("answer")?.address(), RemoteAddr(0x2000_0000_0000));
    /// # Ok::<(), farjit::Error>(())
    /// ```
    pub fn load(&self, module: &ModuleHandle) -> Result<Vec<Section>> {
        let _turn = self.engine.turns.take();
        let unit = self.unit_in(ModuleState::Added, module, "loaded")?;
        self.engine.lay_out(unit)?;
        self.sections(module)
    }

    /// Chooses where a section of a loaded module will be. The others go where the module would have gone anyway.
    ///
    /// The address must be a multiple of the page size and of the section's alignment. Its pages are mapped at once, so
    /// it is an error if anything is in the way. Code from IR reaches data at any distance. An object's code does only
    /// if it was compiled with `-mcmodel=large`; otherwise finalizing fails if they are more than 2 GiB apart.
    pub fn map_section_address(&self, module: &ModuleHandle, section: &str, address: RemoteAddr) -> Result<()> {
        let _turn = self.engine.turns.take();
        let unit = self.unit_in(ModuleState::Loaded, module, "given addresses")?;
        let output = Output::ALL.into_iter().find(|output| output.name() == section).ok_or_else(|| {
            Error::Misuse(format!("there is no section `{section}` to map; `Jit::load` lists those that there are"))
        })?;
        self.engine.choose_address(unit, output, address)
    }

    /// A module's sections, apart from empty ones and thread-locals.
    ///
    /// IR that skipped [`Self::load`] has none, because each of its functions and variables is placed by itself.
    pub fn sections(&self, module: &ModuleHandle) -> Result<Vec<Section>> {
        let state = self.engine.state();
        Ok(sections_of(&state.linker, state.unit(module)?))
    }

    /// Whether objects added from now on keep the sections that a program does not need, such as debug information.
    ///
    /// These are relocated as in a native link, and put in read-only memory. [`Self::sections`] lists them once their
    /// object is finalized.
    pub fn keep_all_sections(&self, keeps: bool) {
        self.engine.state().linker.program_mut().keep_all_sections(keeps);
    }

    fn unit_in(&self, wanted: ModuleState, module: &ModuleHandle, step: &str) -> Result<UnitId> {
        let mut state = self.engine.state();
        let (unit, found) = (state.unit(module)?, state.module_state(module)?);
        let file = state.linker.program().file(unit);
        if found == wanted {
            return Ok(unit);
        }
        Err(Error::Misuse(format!("{file} can be {step} only in the state {wanted:?}, and it is {found:?}")))
    }
}

impl Engine {
    /// The caller has a turn.
    pub(super) fn lay_out(self: &Arc<Self>, unit: UnitId) -> Result<()> {
        let functions: Vec<_> = self.state().modules.functions_in(unit).collect();
        let mut pipeline = self.pipeline();
        let compile = |function: &Function| {
            let artifact = pipeline.guarded(function, |pipeline| self.compile_for_good(pipeline, function))?;
            Ok((function.symbol.index, artifact))
        };
        let code = functions.iter().map(compile).collect::<Result<_>>()?;
        self.stats.add(Count::Compiled, functions.len());
        let mut state = self.state();
        state.linker.lay_out(unit, code)?;
        state.note_laid_out(unit);
        functions.iter().for_each(|function| state.note_restored(function.symbol));
        Ok(())
    }

    /// Nothing is inlined, since the module's references are not bound until it is finalized.
    fn compile_for_good(&self, pipeline: &mut Pipeline<'_>, function: &Function) -> Result<Artifact> {
        let clif = pipeline.lower(function, pipeline.decode(function)?, self)?;
        match self.options.tier {
            Tier::Baseline => pipeline.quickly(function, &clif, Tiering::Off),
            _ => pipeline.optimise(function, &clif),
        }
    }

    pub(super) fn choose_address(&self, unit: UnitId, output: Output, address: RemoteAddr) -> Result<()> {
        self.link(&mut self.state(), |linker, host, _| linker.choose_address(unit, output, address, host))
    }
}

/// The sections that a unit has been gathered into.
pub(super) fn outputs_of(linker: &Linker, unit: UnitId) -> impl Iterator<Item = (Output, Section)> + use<> {
    linker.layout(unit).into_iter().flatten().map(
        |(output, farjit_link::OutputSection { size, align, address, .. })| {
            (output, Section { name: output.name().into(), protection: output.protection(), size, align, address })
        },
    )
}

pub(super) fn sections_of(linker: &Linker, unit: UnitId) -> Vec<Section> {
    let is_gathered = linker.layout(unit).is_some();
    let inputs = linker.sections(unit).filter(|input| input.region.size > 0 && !(is_gathered && input.is_allocated));
    let inputs = inputs.map(|input| Section {
        name: String::from_utf8_lossy(input.name).into(),
        protection: match input.kind {
            SectionKind::Code => Protection::ReadExecute,
            SectionKind::Data => Protection::ReadWrite,
            _ => Protection::Read,
        },
        size: input.region.size,
        align: input.align,
        address: Some(input.region.start),
    });
    outputs_of(linker, unit).map(|(_, section)| section).chain(inputs).collect()
}
