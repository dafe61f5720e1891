//! A unit's symbol table, in one form for modules and objects.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::names::{NameId, Names, Span};
use crate::elf::{InputSection, Object};
use crate::{Binding, Declaration, Error, Module, Namespace, Result, Structor, SymbolKind, SymbolRef};

/// No larger alignment exists in LLVM IR.
pub(crate) const MAX_ALIGN: u64 = 1 << 32;

#[derive(Default)]
pub(crate) struct Unit {
    pub file: String,
    pub namespace: Namespace,
    pub symbols: Vec<Symbol>,
    pub groups: Vec<Group>,
    pub object: Option<Arc<Object>>,
    /// The variables of a module that name their section.
    pub sections: Vec<(u32, Span)>,
    pub constructors: Vec<Structor>,
    pub destructors: Vec<Structor>,
    /// The local symbols that a module shares with its asm, once it has any.
    pub shared_locals: Option<FxHashMap<NameId, SymbolRef>>,
}

pub(crate) struct Group {
    pub name: Span,
    pub discarded: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Symbol {
    pub name: Span,
    pub binding: Binding,
    pub hidden: bool,
    pub group: Option<u32>,
    pub link: Link,
    pub body: Body,
}

/// Where a reference to a symbol leads.
#[derive(Clone, Copy)]
pub(crate) enum Link {
    Own,
    Name(NameId),
    Other(SymbolRef),
}

#[derive(Clone, Copy)]
pub(crate) enum Body {
    Undefined(Usage),
    Function {
        align: u64,
    },
    Variable(Variable),
    Indirect {
        resolver: u32,
    },
    Alias {
        target: u32,
        offset: i64,
    },
    InSection {
        section: u32,
        offset: u64,
        size: u64,
        role: Role,
    },
    Absolute(u64),
    /// What the offsets of the same object's thread-locals count from.
    ThreadLocalBase,
}

#[derive(Clone, Copy)]
pub(crate) struct Variable {
    pub size: u64,
    pub align: u64,
    pub writable: bool,
    pub zeroed: bool,
    pub thread_local: bool,
}

/// What those who refer to a name take it for. The greatest claim stands.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    Unknown,
    Function,
    ThreadLocal,
}

/// What an object's symbol marks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Function,
    Indirect,
    Section,
    Other,
}

impl Unit {
    pub fn from_module<'a>(
        module: Module<'_>,
        declarations: impl Iterator<Item = Declaration<'a>>,
        names: &mut Names,
    ) -> Result<Self> {
        let Module { file, namespace, comdats, constructors, destructors } = module;
        let mut store = |text: &[u8]| names.store(text).map_err(|what| Error::unsupported(file, what));
        let mut unit = Self { file: file.into(), namespace, constructors, destructors, ..Self::default() };
        for name in comdats {
            unit.groups.push(Group { name: store(name)?, discarded: false });
        }
        unit.symbols.reserve(declarations.size_hint().0);
        for declared in declarations {
            let body = Body::of(&declared);
            if matches!(body, Body::Variable(_)) && !declared.section.is_empty() {
                unit.sections.push((unit.symbols.len() as u32, store(declared.section)?));
            }
            unit.symbols.push(Symbol {
                name: store(declared.name)?,
                binding: if declared.kind == SymbolKind::Ignored { Binding::Local } else { declared.binding },
                hidden: declared.hidden,
                group: declared.comdat,
                link: Link::Own,
                body,
            });
        }
        if !unit.is_consistent() {
            return Err(Error::malformed(
                file,
                "a symbol has a bad alignment, or refers to a symbol that is not there",
            ));
        }
        Ok(unit)
    }

    fn is_consistent(&self) -> bool {
        let exists = |index: u32| (index as usize) < self.symbols.len();
        let body_is_sound = |body| match body {
            Body::Indirect { resolver: index } | Body::Alias { target: index, .. } => exists(index),
            Body::Function { align } | Body::Variable(Variable { align, .. }) => is_alignment(align),
            _ => true,
        };
        let group_exists = |group: u32| (group as usize) < self.groups.len();
        let mut structors = self.constructors.iter().chain(&self.destructors);
        self.symbols.iter().all(|symbol| body_is_sound(symbol.body) && symbol.group.is_none_or(group_exists))
            && structors.all(|entry| exists(entry.function) && entry.key.is_none_or(exists))
    }

    pub fn discards(&self, group: Option<u32>) -> bool {
        group.is_some_and(|group| self.groups[group as usize].discarded)
    }

    /// An object's sections that take memory and were not discarded with their group.
    pub fn kept_sections(&self) -> impl Iterator<Item = (u32, &InputSection)> {
        self.object.iter().flat_map(|object| object.sections()).filter(|(_, section)| !self.discards(section.group))
    }

    /// Whether the symbol has a definition here that was not discarded with its group.
    pub fn defines(&self, symbol: &Symbol) -> bool {
        !symbol.binding.is_undefined() && !self.discards(symbol.group)
    }
}

pub(crate) fn is_alignment(align: u64) -> bool {
    align.is_power_of_two() && align <= MAX_ALIGN
}

impl Body {
    fn of(&Declaration { kind, binding, size, align, .. }: &Declaration<'_>) -> Self {
        let variable =
            |writable, zeroed, thread_local| Self::Variable(Variable { size, align, writable, zeroed, thread_local });
        match kind {
            SymbolKind::Function if binding.is_undefined() => Self::Undefined(Usage::Function),
            SymbolKind::ThreadLocal { .. } if binding.is_undefined() => Self::Undefined(Usage::ThreadLocal),
            _ if binding.is_undefined() => Self::Undefined(Usage::Unknown),
            SymbolKind::Ignored => Self::Undefined(Usage::Unknown),
            SymbolKind::Function => Self::Function { align },
            SymbolKind::Data { writable, zeroed } => variable(writable, zeroed, false),
            SymbolKind::ThreadLocal { zeroed } => variable(true, zeroed, true),
            SymbolKind::Indirect { resolver } => Self::Indirect { resolver },
            SymbolKind::Alias { target, offset } => Self::Alias { target, offset },
        }
    }

    pub fn variable(self) -> Option<Variable> {
        if let Self::Variable(variable) = self { Some(variable) } else { None }
    }

    pub fn size(self) -> Option<u64> {
        match self {
            Self::Variable(Variable { size, .. }) | Self::InSection { size, .. } => Some(size),
            _ => None,
        }
    }
}
