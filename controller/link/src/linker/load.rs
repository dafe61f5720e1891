//! Lays out new units, and defines the symbols that a native linker would.

use farjit_protocol::{Ifunc, Region, RemoteAddr, Reply, Request, Writes};
use rustc_hash::FxHashMap;

use super::memory::Arena;
use super::structors::{Array, Entry};
use super::values::{Placements, Value};
use super::{Host, Linker, Loaded};
use crate::error::shown;
use crate::program::imports::Import;
use crate::program::unit::{Body, Link, Role, Variable};
use crate::{Error, Result, SectionKind, SymbolRef, UnitId};

/// Zeroed data of this size leaves the arenas, if code allows, so that they keep room for what must be near.
const FAR_SIZE: u64 = 16 << 20;
/// A writable variable of this many pages is worth pages of its own, which can be written when it is first needed.
const LATE_PAGES: u64 = 2;

/// A part of a section that `__start_` and `__stop_` symbols can name.
struct Member {
    unit: UnitId,
    part: Part,
    kind: SectionKind,
    size: u64,
    align: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    Section(u32),
    Variable(u32, Variable),
}

impl Linker {
    pub(super) fn load_new_units(&mut self, host: &mut dyn Host, writes: &mut Writes) -> Result<Loaded> {
        let units: Vec<_> = (self.placements.len()..self.program.units.len()).map(|id| UnitId(id as u32)).collect();
        self.program.link_within_namespaces();
        self.program.loaded = self.program.units.len();
        for &unit in &units {
            let unit = self.program.unit(unit);
            let sections = unit.object.as_ref().map_or(0, |object| object.sections.len());
            self.placements
                .push(Placements { symbols: vec![None; unit.symbols.len()], sections: vec![None; sections] });
        }
        let loaded = self.load_units(&units, host, writes);
        if let Err(error) = &loaded {
            self.abandon(&units, error);
        }
        loaded
    }

    fn load_units(&mut self, units: &[UnitId], host: &mut dyn Host, writes: &mut Writes) -> Result<Loaded> {
        self.place_thread_locals(units)?;
        let listed = self.place_named_sections(units)?;
        for &unit in units {
            self.place_object(unit, host)?;
        }
        for &unit in units {
            self.place_variables(unit, host)?;
        }
        let ifuncs = self.place_ifuncs(units)?;
        let structors = self.structors(units, host)?;
        let arrays = self.define_provided_symbols(units, &structors)?;

        for &unit in units {
            self.place_references(unit)?;
        }
        self.write_variables(host, writes)?;
        for variable in listed {
            // Code can reach these without naming them, so a broken one cannot be held against its users alone.
            let value = self.value(variable)?;
            self.address_of(value, variable, None)?;
        }
        self.write_objects(units, host, writes)?;

        let mut lists = [Array::PreInit, Array::Init, Array::Fini].map(|array| (array, Vec::new()));
        for (array, list) in &mut lists {
            *list = self.array(&structors, *array, host, writes)?;
            if let Some(start) = arrays[*array as usize] {
                writes.put(start, &list.iter().flat_map(|entry| entry.0.to_le_bytes()).collect::<Vec<_>>());
            }
        }
        let [(_, mut constructors), (_, mut init), (_, mut destructors)] = lists;
        constructors.append(&mut init);
        destructors.reverse();
        let resolve = |(symbol, slot)| Ok(Ifunc { resolver: self.resolver(symbol)?, slot });
        Ok(Loaded { ifuncs: ifuncs.into_iter().map(resolve).collect::<Result<_>>()?, constructors, destructors })
    }

    /// Makes whatever refers to units that failed to load fail too.
    #[cold]
    fn abandon(&mut self, units: &[UnitId], error: &Error) {
        self.unwritten.retain(|(variable, _)| units.first().is_none_or(|&first| variable.unit < first));
        for unit in units {
            self.placements[unit.0 as usize].symbols.fill(Some(Value::Broken(self.faults.len() as u32)));
        }
        self.faults.push(error.clone());
    }

    /// Makes each section that is named as a C identifier contiguous. Returns the modules' variables in them.
    fn place_named_sections(&mut self, units: &[UnitId]) -> Result<Vec<SymbolRef>> {
        let mut listed = Vec::new();
        for (name, members) in self.named_section_members(units) {
            let file = self.program.file(members[0].unit);
            let has = |kind| members.iter().any(|member| member.kind == kind);
            if has(SectionKind::Code) && has(SectionKind::Data) {
                return Err(Error::unsupported(
                    file,
                    format_args!("section `{}` is both code and writable", shown(&name)),
                ));
            }
            if self.named_sections.contains_key(&name) && self.program.imports(&[b"__start_", &name[..]].concat()) {
                return Err(Error::unsupported(
                    file,
                    format_args!("adding to section `{}` after it is loaded", shown(&name)),
                ));
            }
            let mut space = Arena::new(Region { start: RemoteAddr(0), size: u64::MAX }, "named sections");
            let offsets =
                members.iter().map(|member| space.take(member.size, member.align)).collect::<Result<Vec<_>>>()?;
            let (size, align) = (space.top().0, members.iter().fold(1, |align, member| member.align.max(align)));
            let start = match () {
                () if has(SectionKind::Code) => self.memory.code.take(size, align)?,
                () if has(SectionKind::Data) => self.memory.data(size, align)?,
                () => self.memory.read_only.take(size, align)?,
            };
            for (Member { unit, part, .. }, offset) in members.into_iter().zip(offsets) {
                let value = Value::Address(start.offset(offset.0));
                match part {
                    Part::Section(index) => self.placements[unit.0 as usize].sections[index as usize] = Some(value),
                    Part::Variable(index, variable) => {
                        self.set_variable(SymbolRef { unit, index }, variable, value);
                        listed.push(SymbolRef { unit, index });
                    }
                }
            }
            self.named_sections.entry(name).or_insert(Region { start, size });
        }
        Ok(listed)
    }

    fn named_section_members(&self, units: &[UnitId]) -> FxHashMap<Vec<u8>, Vec<Member>> {
        let mut sections = FxHashMap::<_, Vec<_>>::default();
        let mut add = |name, member: Member| {
            let name = self.program.names.text(name);
            let is_identifier = name.iter().all(|&byte| byte == b'_' || byte.is_ascii_alphanumeric());
            if is_identifier && member.kind != SectionKind::ThreadLocal {
                sections.entry(name.to_vec()).or_default().push(member);
            }
        };
        for &id in units {
            let unit = self.program.unit(id);
            for (index, section) in unit.kept_sections() {
                let (kind, size, align) = (section.kind, section.size, section.align);
                add(section.name, Member { unit: id, part: Part::Section(index), kind, size, align });
            }
            for &(index, name) in &unit.sections {
                let symbol = &unit.symbols[index as usize];
                let Some(variable) = symbol.body.variable().filter(|_| unit.defines(symbol)) else { continue };
                let kind = match variable {
                    Variable { thread_local: true, .. } => SectionKind::ThreadLocal,
                    Variable { writable: true, .. } => SectionKind::Data,
                    _ => SectionKind::ReadOnly,
                };
                let Variable { size, align, .. } = variable;
                add(name, Member { unit: id, part: Part::Variable(index, variable), kind, size, align });
            }
        }
        sections
    }

    fn place_object(&mut self, unit: UnitId, host: &mut dyn Host) -> Result<()> {
        for (index, section) in self.program.unit(unit).kept_sections() {
            let place = &mut self.placements[unit.0 as usize].sections[index as usize];
            if place.is_some() {
                continue;
            }
            let (size, align) = (section.size, section.align);
            *place = Some(Value::Address(match section.kind {
                SectionKind::Code => self.memory.code.take(size, align)?,
                SectionKind::Data if section.is_zeroed() => {
                    zeroed(&mut self.memory.zero, size, align, section.large, host)?
                }
                SectionKind::Data => self.memory.data(size, align)?,
                _ => self.memory.read_only.take(size, align)?,
            }));
        }
        Ok(())
    }

    /// Places the variables that cannot wait for a reference: small writable ones, which share pages, and zeroed ones,
    /// which may need the executor to reserve memory.
    fn place_variables(&mut self, unit: UnitId, host: &mut dyn Host) -> Result<()> {
        let is_module = self.program.unit(unit).object.is_none();
        for index in 0..self.program.unit(unit).symbols.len() as u32 {
            let symbol = SymbolRef { unit, index };
            let Some(Variable { size, align, writable, zeroed: is_zeroed, .. }) =
                self.program.symbol(symbol).body.variable()
            else {
                continue;
            };
            let is_placed = self.placements[unit.0 as usize].symbols[index as usize].is_some();
            if is_placed || self.program.bound(symbol) != Ok(symbol) {
                continue;
            }
            if is_zeroed && (writable || size >= FAR_SIZE) {
                let address = zeroed(&mut self.memory.zero, size.max(1), align, is_module, host)?;
                self.set_value(symbol, Value::Address(address));
            } else if writable && size / LATE_PAGES < self.memory.page_size {
                self.place(symbol)?;
            }
        }
        Ok(())
    }

    /// Gives each ifunc an address, which jumps through the slot that is returned with it.
    fn place_ifuncs(&mut self, units: &[UnitId]) -> Result<Vec<(SymbolRef, RemoteAddr)>> {
        let mut ifuncs = Vec::new();
        for &id in units {
            let unit = self.program.unit(id);
            for (index, symbol) in (0..).zip(&unit.symbols) {
                let is_ifunc =
                    matches!(symbol.body, Body::Indirect { .. } | Body::InSection { role: Role::Indirect, .. });
                if is_ifunc && unit.defines(symbol) {
                    ifuncs.push((SymbolRef { unit: id, index }, self.memory.zero.take(8, 8)?));
                }
            }
        }
        for &(symbol, slot) in &ifuncs {
            let address = self.jump_through(slot)?;
            self.set_value(symbol, Value::Address(address));
        }
        Ok(ifuncs)
    }

    fn resolver(&mut self, ifunc: SymbolRef) -> Result<RemoteAddr> {
        let value = match self.program.symbol(ifunc).body {
            Body::Indirect { resolver } => self.value(SymbolRef { index: resolver, ..ifunc })?,
            Body::InSection { section, offset, .. } => self.section_value(ifunc.unit, section, offset),
            _ => Value::Absent,
        };
        self.address_of(value, ifunc, None)
    }

    /// Defines the names that a native linker provides, where the program does not. Returns where each [`Array`] is
    /// to be written, if the program looks at it.
    fn define_provided_symbols(&mut self, units: &[UnitId], structors: &[Entry]) -> Result<[Option<RemoteAddr>; 3]> {
        let mut arrays = [None; 3];
        for &unit in units {
            for index in 0..self.program.unit(unit).symbols.len() {
                let symbol = &self.program.unit(unit).symbols[index];
                let (Link::Name(id), Body::Undefined(_)) = (symbol.link, symbol.body) else { continue };
                let name = self.program.names.text(symbol.name);
                let mut array = |array: Array| -> Result<Region> {
                    let size = 8 * structors.iter().filter(|entry| entry.array == array).count() as u64;
                    let start = arrays[array as usize].map_or_else(|| self.memory.read_only.take(size, 8), Ok)?;
                    arrays[array as usize] = Some(start);
                    Ok(Region { start, size })
                };
                let section = |prefix: &[u8]| self.named_sections.get(name.strip_prefix(prefix)?);
                let address = match name {
                    b"__preinit_array_start" => array(Array::PreInit)?.start,
                    b"__preinit_array_end" => array(Array::PreInit)?.end(),
                    b"__init_array_start" => array(Array::Init)?.start,
                    b"__init_array_end" => array(Array::Init)?.end(),
                    b"__fini_array_start" => array(Array::Fini)?.start,
                    b"__fini_array_end" => array(Array::Fini)?.end(),
                    b"_GLOBAL_OFFSET_TABLE_" => self.global_offset_table(),
                    b"__executable_start" => self.memory.code.region.start,
                    b"etext" | b"_etext" | b"__etext" => self.memory.code.region.end(),
                    b"edata" | b"_edata" => self.memory.data_top(),
                    b"__bss_start" => self.memory.zero.region.start,
                    b"end" | b"_end" => self.memory.zero.top(),
                    _ => match (section(b"__start_"), section(b"__stop_")) {
                        (Some(section), _) => section.start,
                        (_, Some(section)) => section.end(),
                        _ => continue,
                    },
                };
                self.program.names[id].import = Some(Import::Address(address));
            }
        }
        Ok(arrays)
    }
}

fn zeroed(arena: &mut Arena, size: u64, align: u64, may_be_far: bool, host: &mut dyn Host) -> Result<RemoteAddr> {
    if !(may_be_far && size.max(align) >= FAR_SIZE)
        && let Ok(address) = arena.take(size, align)
    {
        return Ok(address);
    }
    match host.ask(vec![Request::Reserve { size: size.max(1), align }])?[..] {
        [Reply::Reserved(address)] => Ok(address),
        _ => Err(Error::BadReply),
    }
}
