//! Turns files into the units of one program.

mod declare;
mod triple;

use std::sync::Arc;

use farjit_codegen::lower::Unit;
use farjit_codegen::runtime;
use farjit_ir::{FunctionFlags, GlobalId, GlobalKind, Module, Source, Type, TypeKind};
use farjit_link::{Namespace, Program, Scope, SymbolRef, UnitId};
use farjit_protocol::{CpuFeatures, Supervisor};

pub use self::declare::is_note;
use crate::{Error, Options, Result, tools};

/// A file to link: IR text, bitcode, an ELF object or an archive.
#[derive(Clone)]
pub struct Input {
    /// How errors refer to it.
    pub name: String,
    /// Must not change while the program runs.
    pub source: Source,
    pub namespace: Namespace,
}

#[derive(PartialEq, Eq)]
pub enum Kind {
    Ir,
    Object,
    Archive,
}

impl Input {
    pub(crate) fn bytes(&self) -> &[u8] {
        (*self.source).as_ref()
    }

    pub(crate) fn kind(&self) -> Kind {
        match self.bytes() {
            bytes if bytes.starts_with(b"\x7fELF") => Kind::Object,
            bytes if bytes.starts_with(b"!<arch>\n") || bytes.starts_with(b"!<thin>\n") => Kind::Archive,
            _ => Kind::Ir,
        }
    }
}

pub struct Loader {
    pub program: Program,
    pub modules: Modules,
}

/// The units that are IR.
#[derive(Default)]
pub struct Modules(Vec<Option<Unit>>);

impl Loader {
    pub fn new() -> Result<Self> {
        Ok(Self { program: Program::new(runtime::NAMES)?, modules: Modules::default() })
    }

    pub fn add(&mut self, input: &Input, target: Target<'_>) -> Result<()> {
        let (Input { name, namespace, .. }, source) = (input, input.source.clone());
        match input.kind() {
            Kind::Object => drop(self.program.add_object(name, source, Scope::Namespace(*namespace))?),
            Kind::Archive => self.program.add_archive(name, source, *namespace)?,
            Kind::Ir => self.add_module(Module::read(name, source)?, *namespace, target)?,
        }
        Ok(())
    }

    /// Finds the function that the program starts at, and adds the archive members that the program needs.
    pub fn entry(&mut self, name: &str, target: Target<'_>) -> Result<SymbolRef> {
        self.program.require(name.as_bytes())?;
        while let Some(member) = self.program.pull_members()? {
            self.add(
                &Input { name: member.file, source: Arc::new(member.bytes), namespace: member.namespace },
                target,
            )?;
        }
        let is_variable = |symbol: SymbolRef| {
            let kind = self.modules.get(symbol.unit).map(|unit| &unit.module()[GlobalId(symbol.index)].kind);
            matches!(kind, Some(GlobalKind::Variable { .. }))
        };
        let entry = self.program.find(name.as_bytes()).and_then(|symbol| self.program.definition(symbol));
        entry.filter(|&symbol| !is_variable(symbol)).ok_or_else(|| Error::NoEntry(name.into()))
    }

    fn add_module(&mut self, module: Module, namespace: Namespace, target: Target<'_>) -> Result<()> {
        target.admit(&module)?;
        let unit = Unit::new(Arc::new(module), self.program.next_unit(), target.features()?);
        let (described, symbols) = declare::describe(&unit, namespace)?;
        let id = self.program.add_module(described, symbols)?;
        let module = unit.module();
        if !module.asm.trim().is_empty() {
            let object = tools::assemble(&module.asm)
                .map_err(|error| farjit_ir::Error::malformed(error.to_string()).in_file(module.file_name()))?;
            self.program.add_object(module.file_name(), Arc::new(object), Scope::Module(id))?;
        }
        self.modules.0.resize_with(id.0 as usize, || None);
        self.modules.0.push(Some(unit));
        Ok(())
    }
}

/// The machine that modules are compiled for. Asking about it waits for the executor's handshake.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub executor: &'a dyn Supervisor,
    pub options: &'a Options,
}

impl Target<'_> {
    pub fn features(self) -> Result<CpuFeatures> {
        Ok(self.options.cpu.narrow(self.executor.handshake()?.target.features))
    }

    fn admit(self, module: &Module) -> Result<()> {
        let triple = self.options.triple.as_ref().unwrap_or(&module.triple);
        let target = &self.executor.handshake()?.target.triple;
        if triple::runs_on(triple, target) {
            return Ok(());
        }
        Err(Error::ForeignTarget { file: module.file_name().into(), triple: triple.clone(), target: target.clone() })
    }
}

impl Modules {
    pub fn get(&self, unit: UnitId) -> Option<&Unit> {
        self.0.get(unit.0 as usize)?.as_ref()
    }

    /// `symbol` as an IR function with a body, if it is one.
    pub fn function(&self, symbol: SymbolRef) -> Option<Function<'_>> {
        let unit = self.get(symbol.unit)?;
        let global = &unit.module()[GlobalId(symbol.index)];
        (global.defined && matches!(global.kind, GlobalKind::Function { .. })).then_some(Function { unit, symbol })
    }

    /// Every global of every module.
    pub fn symbols(&self) -> impl Iterator<Item = (&Unit, SymbolRef)> {
        let units = (0..).zip(&self.0).filter_map(|(id, unit)| Some((UnitId(id), unit.as_ref()?)));
        units.flat_map(|(id, unit)| {
            unit.module().global_ids().map(move |global| (unit, SymbolRef { unit: id, index: global.0 }))
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        self.symbols().filter_map(|(_, symbol)| self.function(symbol))
    }
}

/// An IR function with a body.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub unit: &'a Unit,
    pub symbol: SymbolRef,
}

impl<'a> Function<'a> {
    pub fn module(self) -> &'a Module {
        self.unit.module()
    }

    pub fn id(self) -> GlobalId {
        GlobalId(self.symbol.index)
    }

    pub fn name(self) -> std::borrow::Cow<'a, str> {
        String::from_utf8_lossy(self.module().name(self.id()))
    }

    pub fn returns_void(self) -> bool {
        let ty = &self.module().types[self.module()[self.id()].ty];
        matches!(&ty.kind, TypeKind::Function(signature) if signature.result == Type::VOID)
    }

    pub fn is_always_inlined(self) -> bool {
        matches!(&self.module()[self.id()].kind, GlobalKind::Function { attributes, .. } if attributes.function.contains(FunctionFlags::ALWAYS_INLINE))
    }

    pub fn encoded_size(self) -> usize {
        self.module().encoded_size(self.id())
    }

    /// Says that `error` arose in this function.
    pub fn blame(self, error: farjit_ir::Error) -> Error {
        self.module().locate(error, self.id()).into()
    }
}
