//! Shows constants by their contents, whichever way they are stored.

use std::fmt::{self, Display, Formatter};

use super::{Printer, Quoted, commas, when};
use crate::{Type, TypeKind, Value, ValueKind};

impl Printer<'_> {
    pub(super) fn write_constant(&self, f: &mut Formatter<'_>, value: Value) -> fmt::Result {
        let (values, ty) = (self.values, self.values[value].ty);
        match values[value].kind {
            _ if self.is_zero(value) => self.write_zero(f, ty),
            _ if self.is_undefined(value) => f.write_str("undef"),
            ValueKind::Global(global) => self.names.name(global).fmt(f),
            ValueKind::Bits(bits) => self.write_bytes(f, ty, &bits.to_le_bytes()),
            ValueKind::Bytes(bytes) => self.write_bytes(f, ty, &values[bytes]),
            ValueKind::Splat(lane) => {
                let lanes = self.names.module.types.lanes(ty).unwrap_or(0);
                self.write_members(f, ty, (0..lanes).map(|_| self.typed(lane)))
            }
            ValueKind::Aggregate(members) => {
                let text = values[members].iter().map(|&member| values.bits(member).map(|bits| bits as u8));
                match self.is_string(ty).then(|| text.collect::<Option<Vec<_>>>()).flatten() {
                    Some(text) => self.write_bytes(f, ty, &text),
                    None => self.write_members(f, ty, values[members].iter().map(|&member| self.typed(member))),
                }
            }
            ValueKind::Expr(expr) => write!(f, "({})", self.operation(&values.exprs[expr.index()], ty)),
            ValueKind::BlockAddress { function, block } => {
                write!(f, "blockaddress({}, %b{})", self.names.name(function), block.0)
            }
            ValueKind::AddressOf(target) => write!(f, "addressof({})", self.typed(target)),
            ValueKind::InlineAsm(asm) => {
                let asm = &values.asm[asm as usize];
                write!(f, "asm {}{}", when(asm.side_effects, "sideeffect "), when(asm.intel_dialect, "inteldialect "))?;
                write!(f, "{}, {}", Quoted(asm.template.as_bytes()), Quoted(asm.constraints.as_bytes()))
            }
            ValueKind::Metadata(text) => write!(f, "!{}", Quoted(&values[text])),
            ValueKind::Argument(_) | ValueKind::Result | ValueKind::Zero | ValueKind::Undefined => Ok(()),
        }
    }

    /// An empty aggregate counts as zero whatever it is called, as it does in LLVM.
    fn is_zero(&self, value: Value) -> bool {
        match self.values[value].kind {
            ValueKind::Zero | ValueKind::Bits(0) => true,
            ValueKind::Bytes(bytes) => self.values[bytes].iter().all(|&byte| byte == 0),
            ValueKind::Splat(lane) => self.is_zero(lane),
            ValueKind::Aggregate(members) => self.values[members].iter().all(|&member| self.is_zero(member)),
            _ => false,
        }
    }

    fn is_undefined(&self, value: Value) -> bool {
        match self.values[value].kind {
            ValueKind::Undefined => true,
            ValueKind::Splat(lane) => self.is_undefined(lane),
            ValueKind::Aggregate(members) => self.values[members].iter().all(|&member| self.is_undefined(member)),
            _ => false,
        }
    }

    fn is_string(&self, ty: Type) -> bool {
        matches!(self.names.module.types.kind(ty), TypeKind::Array { element: Type::I8, .. })
    }

    fn write_zero(&self, f: &mut Formatter<'_>, ty: Type) -> fmt::Result {
        f.write_str(match self.names.module.types.kind(ty) {
            TypeKind::Int(_) => "0",
            TypeKind::Float(_) => "0.0",
            TypeKind::Pointer { .. } => "null",
            TypeKind::Token => "none",
            _ => "zeroinitializer",
        })
    }

    /// `bytes` starts with the constant as it lies in memory.
    fn write_bytes(&self, f: &mut Formatter<'_>, ty: Type, bytes: &[u8]) -> fmt::Result {
        let types = &self.names.module.types;
        let bytes = &bytes[..types[ty].store_size as usize];
        let (element, stride) = match *types.kind(ty) {
            _ if bytes.iter().all(|&byte| byte == 0) => return self.write_zero(f, ty),
            _ if self.is_string(ty) => return write!(f, "c{}", Quoted(bytes)),
            TypeKind::Array { element, .. } => (element, types[element].size),
            TypeKind::Vector { element, .. } => (element, types[element].store_size),
            TypeKind::Int(bits @ ..=64) => {
                let number = bytes.iter().rev().fold(0, |number, &byte| number << 8 | i64::from(byte));
                let unused = if bits == 1 { 0 } else { 64 - bits };
                return write!(f, "{}", number << unused >> unused);
            }
            _ => {
                f.write_str("0x")?;
                return bytes.iter().rev().try_for_each(|byte| write!(f, "{byte:02X}"));
            }
        };
        let member = |bytes| {
            fmt::from_fn(move |f| {
                write!(f, "{} ", self.names.ty(element)).and_then(|()| self.write_bytes(f, element, bytes))
            })
        };
        self.write_members(f, ty, bytes.chunks_exact(stride as usize).map(member))
    }

    fn write_members(
        &self,
        f: &mut Formatter<'_>,
        ty: Type,
        members: impl Iterator<Item: Display> + Clone,
    ) -> fmt::Result {
        let (open, close) = match self.names.module.types.kind(ty) {
            TypeKind::Vector { .. } => ("<", ">"),
            TypeKind::Struct { packed: false, .. } => ("{ ", " }"),
            TypeKind::Struct { packed: true, .. } => ("<{ ", " }>"),
            _ => ("[", "]"),
        };
        write!(f, "{open}{}{close}", commas(members))
    }
}
