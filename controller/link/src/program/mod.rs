//! The units of a program and ELF's rules for their symbols. Nothing here needs an address, so it can be done while
//! the executor starts.

mod archive;
pub(crate) mod imports;
mod input;
pub(crate) mod names;
pub(crate) mod unit;

use std::collections::VecDeque;

use farjit_protocol::ThreadLocal;
use rustc_hash::FxHashMap;

pub use self::input::*;
use self::names::{NameId, Names};
use self::unit::{Body, Link, Role, Symbol, Unit};
use crate::error::shown;
use crate::{Error, Result, SymbolRef, UnitId, elf};

pub(crate) const TLS_GET_ADDR: &[u8] = b"__tls_get_addr";

/// Which definition each symbol stands for.
pub struct Program {
    pub(crate) units: Vec<Unit>,
    pub(crate) names: Names,
    /// How many units have been loaded. Their addresses are out, so nothing displaces their definitions.
    pub(crate) loaded: usize,
    /// Where each block of thread-locals starts, ours and those of libraries.
    pub(crate) thread_local_blocks: Vec<ThreadLocal>,
    members: Vec<Option<archive::Member>>,
    /// Names for which an archive member may have to be pulled.
    wanted: VecDeque<NameId>,
}

impl Program {
    /// `runtime` lists the functions of [`UnitId::RUNTIME`]. They count as referenced once there is a module.
    pub fn new(runtime: &[&str]) -> Result<Self> {
        let mut names = Names::default();
        let declarations =
            runtime.iter().map(|name| Declaration::new(name.as_bytes(), Binding::Undefined, SymbolKind::Function));
        let mut unit =
            Unit::from_module(Module { file: "the runtime", ..Module::default() }, declarations, &mut names)?;
        names.reserve(runtime.len());
        for symbol in &mut unit.symbols {
            symbol.link = Link::Name(names.intern(symbol.name));
        }
        Ok(Self {
            units: vec![unit],
            names,
            loaded: 1,
            thread_local_blocks: Vec::new(),
            members: Vec::new(),
            wanted: VecDeque::new(),
        })
    }

    /// The id that the next module or object will have.
    pub fn next_unit(&self) -> UnitId {
        UnitId(self.units.len() as u32)
    }

    /// Adds a module, whose symbol `n` is the `n`th of `symbols`.
    pub fn add_module<'a>(
        &mut self,
        module: Module<'_>,
        symbols: impl IntoIterator<Item = Declaration<'a>>,
    ) -> Result<UnitId> {
        let unit = Unit::from_module(module, symbols.into_iter(), &mut self.names)?;
        let id = self.add(unit)?;
        self.bind_names(UnitId::RUNTIME);
        Ok(id)
    }

    /// Adds an ELF relocatable object.
    pub fn add_object(&mut self, file: &str, source: Source, scope: Scope) -> Result<UnitId> {
        let length = (*source).as_ref().len();
        self.add_object_in(file, elf::Bytes { source, range: 0..length }, scope)
    }

    fn add_object_in(&mut self, file: &str, bytes: elf::Bytes, scope: Scope) -> Result<UnitId> {
        let mut unit = elf::read(file, bytes, &mut self.names)?;
        if unit.object.as_ref().is_some_and(|object| object.uses_thread_locals) {
            self.require(TLS_GET_ADDR)?;
        }
        match scope {
            Scope::Namespace(namespace) => self.add(Unit { namespace, ..unit }),
            Scope::Module(module) => {
                unit.namespace = self.unit(module).namespace;
                self.link_to_shared_locals(&mut unit, module);
                let id = self.add(unit)?;
                self.share_locals(id, module);
                Ok(id)
            }
        }
    }

    /// Treats `name` as referenced, so that an archive or the executor supplies it. An entry point needs this.
    pub fn require(&mut self, name: &[u8]) -> Result<()> {
        let span = self.names.store(name).map_err(|what| Error::unsupported("the program", what))?;
        let id = self.names.intern(span);
        self.reference(id, true);
        Ok(())
    }

    /// The definition that a name stands for.
    pub fn find(&self, name: &[u8]) -> Option<SymbolRef> {
        self.names[self.names.find(name)?].definition
    }

    /// A unit's own definition of a name, even a local one. It searches the whole unit.
    pub fn find_in(&self, unit: UnitId, name: &[u8]) -> Option<SymbolRef> {
        let defines = |symbol: &Symbol| !symbol.binding.is_undefined() && self.names.text(symbol.name) == name;
        Some(SymbolRef { unit, index: self.unit(unit).symbols.iter().position(defines)? as u32 })
    }

    /// The definition that a symbol stands for, past any alias to its start. `None` if it is not in the program.
    pub fn definition(&self, symbol: SymbolRef) -> Option<SymbolRef> {
        let (end, offset) = self.past_aliases(self.bound(symbol).ok()?)?;
        let found = if offset == 0 { end } else { self.bound(symbol).ok()? };
        (!matches!(self.symbol(found).body, Body::Undefined(_))).then_some(found)
    }

    /// The definitions that a native program would export under `-rdynamic`.
    pub fn exports(&self) -> impl Iterator<Item = SymbolRef> {
        self.names.iter().filter(|(_, name)| !name.hidden).filter_map(|(_, name)| name.definition)
    }

    pub fn name(&self, symbol: SymbolRef) -> &[u8] {
        self.names.text(self.symbol(symbol).name)
    }

    pub fn file(&self, unit: UnitId) -> &str {
        &self.unit(unit).file
    }

    pub(crate) fn unit(&self, unit: UnitId) -> &Unit {
        &self.units[unit.0 as usize]
    }

    pub(crate) fn symbol(&self, symbol: SymbolRef) -> &Symbol {
        &self.unit(symbol.unit).symbols[symbol.index as usize]
    }

    /// The symbol that a reference binds to, or else the name to look for outside the program.
    pub(crate) fn bound(&self, symbol: SymbolRef) -> Result<SymbolRef, NameId> {
        match self.symbol(symbol).link {
            Link::Own => Ok(symbol),
            Link::Other(other) => Ok(other),
            Link::Name(name) => self.names[name].definition.ok_or(name),
        }
    }

    /// Follows aliases, which lead to their own unit's contents whoever wins the name. `None` for a cycle.
    pub(crate) fn past_aliases(&self, mut symbol: SymbolRef) -> Option<(SymbolRef, i64)> {
        const LONGEST_CHAIN: usize = 1024;
        let mut total = 0i64;
        for _ in 0..LONGEST_CHAIN {
            let Body::Alias { target, offset } = self.symbol(symbol).body else { return Some((symbol, total)) };
            total = total.wrapping_add(offset);
            symbol.index = target;
            if !self.unit(symbol.unit).defines(self.symbol(symbol)) {
                symbol = self.bound(symbol).unwrap_or(symbol);
            }
        }
        None
    }

    /// A unit that fails leaves no trace in the program.
    fn add(&mut self, mut unit: Unit) -> Result<UnitId> {
        let shared = unit.symbols.iter().filter(|symbol| symbol.binding != Binding::Local).count();
        self.names.reserve(shared);
        let groups: Vec<_> = unit.groups.iter().map(|group| self.names.intern(group.name)).collect();
        for (group, &name) in unit.groups.iter_mut().zip(&groups) {
            group.discarded = self.names[name].has_group;
        }
        for index in 0..unit.symbols.len() {
            let symbol = &unit.symbols[index];
            if symbol.binding != Binding::Local && matches!(symbol.link, Link::Own) {
                let name = self.names.intern(symbol.name);
                self.check_unique(&unit, symbol, name)?;
                unit.symbols[index].link = Link::Name(name);
            }
        }
        for name in groups {
            self.names[name].has_group = true;
        }
        let id = self.next_unit();
        self.units.push(unit);
        self.bind_names(id);
        Ok(id)
    }

    fn check_unique(&self, unit: &Unit, symbol: &Symbol, name: NameId) -> Result<()> {
        let Some(earlier) = self.names[name].definition else { return Ok(()) };
        let first = self.unit(earlier.unit);
        let both_strong = symbol.binding == Binding::Global && self.symbol(earlier).binding == Binding::Global;
        if both_strong && unit.defines(symbol) && first.namespace == unit.namespace {
            let symbol = shown(self.names.text(symbol.name));
            return Err(Error::Duplicate { symbol, first: first.file.clone(), second: unit.file.clone() });
        }
        Ok(())
    }

    fn bind_names(&mut self, unit: UnitId) {
        for index in 0..self.unit(unit).symbols.len() as u32 {
            let this = SymbolRef { unit, index };
            let symbol = *self.symbol(this);
            let Link::Name(name) = symbol.link else { continue };
            self.names[name].hidden |= symbol.hidden;
            if self.unit(unit).defines(&symbol) {
                self.define(name, this);
            } else {
                if let Body::Undefined(usage) = symbol.body {
                    self.names[name].usage = self.names[name].usage.max(usage);
                }
                self.reference(name, symbol.binding != Binding::WeakUndefined);
            }
        }
    }

    fn define(&mut self, name: NameId, new: SymbolRef) {
        if self.symbol(new).binding == Binding::Global {
            self.symbol_mut(new).link = Link::Own;
        }
        let Some(old) = self.names[name].definition else {
            self.names[name].definition = Some(new);
            return;
        };
        if (old.unit.0 as usize) < self.loaded {
            return;
        }
        if self.rank(new) < self.rank(old) {
            self.names[name].definition = Some(new);
        }
        let (old_symbol, new_symbol) = (*self.symbol(old), *self.symbol(new));
        if let (Binding::Common, Binding::Common) = (old_symbol.binding, new_symbol.binding)
            && let (Body::Variable(first), Body::Variable(second)) = (old_symbol.body, new_symbol.body)
        {
            let (size, align) = (first.size.max(second.size), first.align.max(second.align));
            for symbol in [old, new] {
                self.symbol_mut(symbol).body = Body::Variable(unit::Variable { size, align, ..first });
            }
        }
    }

    /// The lower wins, and the earlier of equals.
    fn rank(&self, symbol: SymbolRef) -> (Namespace, u8) {
        let strength = match self.symbol(symbol).binding {
            Binding::Global => 0,
            Binding::Common => 1,
            _ => 2,
        };
        (self.unit(symbol.unit).namespace, strength)
    }

    fn reference(&mut self, id: NameId, strongly: bool) {
        let name = &mut self.names[id];
        name.referenced = true;
        name.required |= strongly;
        if strongly && name.member.is_some() {
            self.wanted.push_back(id);
        }
    }

    fn symbol_mut(&mut self, symbol: SymbolRef) -> &mut Symbol {
        &mut self.units[symbol.unit.0 as usize].symbols[symbol.index as usize]
    }

    /// Points the units that are about to be loaded at the strong definitions of their own namespace, where it has them.
    pub(crate) fn link_within_namespaces(&mut self) {
        let mut own = FxHashMap::default();
        for (id, unit) in (0..).map(UnitId).zip(&self.units).filter(|(_, unit)| unit.namespace != Namespace::MAIN) {
            for (index, symbol) in (0..).zip(&unit.symbols) {
                if symbol.binding == Binding::Global && unit.defines(symbol) {
                    own.insert((unit.namespace, self.names.intern(symbol.name)), SymbolRef { unit: id, index });
                }
            }
        }
        for unit in self.units[self.loaded..].iter_mut().filter(|unit| unit.namespace != Namespace::MAIN) {
            for symbol in unit.symbols.iter_mut().filter(|symbol| symbol.binding.is_undefined()) {
                if let Link::Name(name) = symbol.link
                    && let Some(&definition) = own.get(&(unit.namespace, name))
                {
                    symbol.link = Link::Other(definition);
                }
            }
        }
    }

    /// Points the undefined symbols of some asm at the local symbols that its module shares.
    fn link_to_shared_locals(&mut self, asm: &mut Unit, module: UnitId) {
        if self.unit(module).shared_locals.is_none() {
            self.share_locals(module, module);
        }
        let locals = self.units[module.0 as usize].shared_locals.get_or_insert_default();
        for symbol in asm.symbols.iter_mut().filter(|symbol| symbol.binding.is_undefined()) {
            if let Some(&local) = locals.get(&self.names.intern(symbol.name)) {
                symbol.link = Link::Other(local);
            }
        }
    }

    /// Lets a module and its asm see the local symbols of `unit`.
    fn share_locals(&mut self, unit: UnitId, module: UnitId) {
        let mut locals: FxHashMap<_, _> = self.units[module.0 as usize].shared_locals.take().unwrap_or_default();
        for (index, symbol) in (0..).zip(&self.units[unit.0 as usize].symbols) {
            let is_label = !matches!(symbol.body, Body::Undefined(_) | Body::InSection { role: Role::Section, .. });
            if symbol.binding == Binding::Local && is_label && !symbol.name.is_empty() {
                locals.entry(self.names.intern(symbol.name)).or_insert(SymbolRef { unit, index });
            }
        }
        let is_loaded = (module.0 as usize) < self.loaded;
        let module = &mut self.units[module.0 as usize];
        if !is_loaded {
            for symbol in module.symbols.iter_mut().filter(|symbol| symbol.binding.is_undefined()) {
                if let Link::Name(name) = symbol.link
                    && let Some(&label) = locals.get(&name)
                {
                    symbol.link = Link::Other(label);
                }
            }
        }
        module.shared_locals = Some(locals);
    }
}
