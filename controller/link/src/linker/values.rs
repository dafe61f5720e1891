//! What each symbol stands for in the executor. Functions and variables get their addresses at the first reference.

use farjit_protocol::{RemoteAddr, Writes};

use super::functions::FunctionId;
use super::{Host, Linker};
use crate::error::shown;
use crate::program::imports::Import;
use crate::program::names::NameId;
use crate::program::unit::{Body, Usage, Variable};
use crate::{Binding, Error, Result, SymbolRef, UnitId};

#[derive(Clone, Copy)]
pub(super) enum Value {
    Address(RemoteAddr),
    Function(FunctionId),
    /// The block indexes [`crate::Program::thread_local_blocks`].
    ThreadLocal {
        block: u32,
        offset: u64,
    },
    Missing(NameId),
    /// A variable that could not be written, or that leads to one. It indexes [`Linker::faults`].
    Broken(u32),
    /// It takes no memory, or was discarded with its group.
    Absent,
}

/// Where a unit's own contents are, whether or not they won their names.
#[derive(Default)]
pub(super) struct Placements {
    pub symbols: Vec<Option<Value>>,
    pub sections: Vec<Option<Value>>,
}

/// A definition that has no address yet, and an offset from it.
pub(super) struct Unplaced(SymbolRef, i64);

impl Linker {
    /// The value of a reference, if nothing has to be placed for it.
    pub(super) fn known_value(&self, symbol: SymbolRef) -> Result<Value, Unplaced> {
        let name = match self.program.bound(symbol) {
            Ok(bound) => {
                let Some((definition, offset)) = self.program.past_aliases(bound) else { return Ok(Value::Absent) };
                let value = self.own_value(definition).ok_or(Unplaced(definition, offset))?;
                return Ok(self.displaced(value, offset as u64));
            }
            Err(name) => name,
        };
        Ok(match self.program.names[name].import {
            Some(Import::Address(address)) => Value::Address(address),
            Some(Import::ThreadLocal(block)) => Value::ThreadLocal { block, offset: 0 },
            None if self.program.symbol(symbol).binding == Binding::WeakUndefined => Value::Address(RemoteAddr(0)),
            None => Value::Missing(name),
        })
    }

    /// The value of a reference. A variable that this places is left for [`Self::write_variables`].
    pub(super) fn value(&mut self, symbol: SymbolRef) -> Result<Value> {
        self.known_value(symbol).or_else(|Unplaced(definition, offset)| {
            let value = self.place(definition)?;
            Ok(self.displaced(value, offset as u64))
        })
    }

    /// The value of a reference, with every variable that it leads to written.
    pub(super) fn ready_value(&mut self, symbol: SymbolRef, host: &mut dyn Host, writes: &mut Writes) -> Result<Value> {
        self.check_loaded(symbol)?;
        self.value(symbol)?;
        self.write_variables(host, writes)?;
        self.value(symbol)
    }

    pub(super) fn check_loaded(&self, symbol: SymbolRef) -> Result<()> {
        let unit = symbol.unit.0 as usize;
        if unit < self.placements.len() && (symbol.index as usize) < self.program.units[unit].symbols.len() {
            return Ok(());
        }
        Err(Error::malformed("the program", format_args!("{symbol:?} is not in a loaded unit")))
    }

    fn own_value(&self, definition: SymbolRef) -> Option<Value> {
        let Some(placements) = self.placements.get(definition.unit.0 as usize) else { return Some(Value::Absent) };
        if let Some(&Some(value)) = placements.symbols.get(definition.index as usize) {
            return Some(value);
        }
        match self.program.symbol(definition).body {
            Body::Function { .. } | Body::Variable(_) => None,
            Body::InSection { section, offset, .. } => Some(self.section_value(definition.unit, section, offset)),
            Body::Absolute(address) => Some(Value::Address(RemoteAddr(address))),
            _ => Some(Value::Absent),
        }
    }

    pub(super) fn section_value(&self, unit: UnitId, section: u32, offset: u64) -> Value {
        let start = self.placements[unit.0 as usize].sections[section as usize];
        start.map_or(Value::Absent, |start| self.displaced(start, offset))
    }

    pub(super) fn displaced(&self, value: Value, by: u64) -> Value {
        match value {
            Value::Address(address) => Value::Address(address.offset(by)),
            Value::Function(id) if by != 0 => Value::Address(self.functions.address(id).offset(by)),
            Value::ThreadLocal { block, offset } => Value::ThreadLocal { block, offset: offset.wrapping_add(by) },
            _ => value,
        }
    }

    pub(super) fn set_value(&mut self, definition: SymbolRef, value: Value) {
        self.placements[definition.unit.0 as usize].symbols[definition.index as usize] = Some(value);
    }

    /// Gives a variable its place, and leaves its contents for [`Self::write_variables`].
    pub(super) fn set_variable(&mut self, definition: SymbolRef, variable: Variable, value: Value) {
        self.set_value(definition, value);
        if !variable.zeroed {
            self.unwritten.push((definition, value));
        }
    }

    pub(super) fn place(&mut self, definition: SymbolRef) -> Result<Value> {
        match self.program.symbol(definition).body {
            Body::Function { align } => {
                let value =
                    Value::Function(self.functions.add(definition, align, &mut self.memory, &mut self.aside)?);
                self.set_value(definition, value);
                Ok(value)
            }
            Body::Variable(variable @ Variable { size, align, writable, zeroed, thread_local: false }) => {
                // Even empty variables have addresses of their own.
                let size = size.max(1);
                let value = Value::Address(match (writable, zeroed) {
                    (false, _) => self.memory.read_only.take(size, align)?,
                    (true, false) => self.memory.data(size, align)?,
                    (true, true) => self.memory.zero.take(size, align)?,
                });
                self.set_variable(definition, variable, value);
                Ok(value)
            }
            _ => Ok(Value::Absent),
        }
    }

    pub(super) fn known_function(&self, definition: SymbolRef) -> Option<FunctionId> {
        match self.placements.get(definition.unit.0 as usize)?.symbols.get(definition.index as usize)? {
            Some(Value::Function(id)) => Some(*id),
            _ => None,
        }
    }

    pub(super) fn own_function(&mut self, definition: SymbolRef) -> Result<FunctionId> {
        self.check_loaded(definition)?;
        if matches!(self.program.symbol(definition).body, Body::Function { .. }) && self.own_value(definition).is_none()
        {
            self.place(definition)?;
        }
        self.known_function(definition).ok_or_else(|| {
            let name = shown(self.program.name(definition));
            Error::malformed(self.program.file(definition.unit), format_args!("`{name}` is not one of its functions"))
        })
    }

    pub(super) fn is_missing_function(&self, value: Value) -> bool {
        matches!(value, Value::Missing(name) if self.program.names[name].usage == Usage::Function)
    }

    /// An address that reports `error`, which is why `value` cannot be used.
    pub(super) fn trap(&mut self, value: Value, error: Error) -> Result<RemoteAddr> {
        let missing = match value {
            Value::Missing(name) if self.is_missing_function(value) => Some(name),
            _ => None,
        };
        self.functions.trap(error, missing, &mut self.memory, &mut self.aside)
    }

    /// Makes what was linked earlier reach the functions that have been imported since.
    pub fn use_late_imports(&mut self, writes: &mut Writes) {
        let find = |name: NameId| match self.program.names[name].import {
            Some(Import::Address(address)) => Some(address),
            _ => None,
        };
        self.functions.forward_traps(find, writes);
    }

    /// The address in `value`, which is that of `symbol`.
    pub(super) fn address_of(&self, value: Value, symbol: SymbolRef, user: Option<&[u8]>) -> Result<RemoteAddr> {
        match value {
            Value::Address(address) => Ok(address),
            Value::Function(id) => Ok(self.functions.address(id)),
            _ => Err(self.unusable(value, symbol, symbol.unit, user.unwrap_or(b"the program"))),
        }
    }

    /// Why `user`, in `unit`, can have no address for `symbol`.
    #[cold]
    pub(super) fn unusable(&self, value: Value, symbol: SymbolRef, unit: UnitId, user: &[u8]) -> Error {
        let (file, symbol, user) = (self.program.file(unit), shown(self.program.name(symbol)), shown(user));
        match value {
            Value::Missing(_) => Error::Missing { file: file.into(), symbol, user },
            Value::Broken(fault) => self.faults[fault as usize].clone(),
            Value::ThreadLocal { .. } => {
                Error::malformed(file, format_args!("`{user}` needs one address for `{symbol}`, which is thread-local"))
            }
            _ => Error::malformed(
                file,
                format_args!("`{user}` refers to `{symbol}`, which is discarded or has no place"),
            ),
        }
    }
}
