//! Shows a value, given its type and its bytes.

use std::fmt::{self, Display, Formatter};

use farjit_ir::{FloatKind, Type, TypeKind, Types};

/// No more of a value than this is read.
pub const MOST_BYTES: u64 = 1 << 16;
const MOST_MEMBERS: usize = 256;

/// `bytes` may stop short, and the rest is then left out.
pub fn value<'a>(types: &'a Types, ty: Type, bytes: &'a [u8]) -> impl Display {
    fmt::from_fn(move |f| Shown { types, members_left: MOST_MEMBERS }.write(f, ty, bytes))
}

/// An integer of up to 128 bits, with zeros above them.
pub fn unsigned(bytes: &[u8], bits: u32) -> u128 {
    let all = bytes.iter().take(16).rfold(0, |value, &byte| value << 8 | u128::from(byte));
    all & u128::MAX >> (128 - bits)
}

struct Shown<'a> {
    types: &'a Types,
    members_left: usize,
}

impl Shown<'_> {
    fn write(&mut self, f: &mut Formatter<'_>, ty: Type, bytes: &[u8]) -> fmt::Result {
        let info = &self.types[ty];
        let own = &bytes[..bytes.len().min(info.store_size as usize)];
        match info.kind {
            TypeKind::Array { element: Type::I8, .. } if is_text(own) => write_text(f, own, info.store_size),
            TypeKind::Array { element, len } => {
                let stride = self.types[element].size;
                self.write_members(f, ["[", "]"], (0..len).map(|index| (element, index * stride)), own)
            }
            TypeKind::Struct { ref fields, .. } => {
                self.write_members(f, ["{ ", " }"], fields.iter().copied().zip(info.offsets.iter().copied()), own)
            }
            _ if own.len() as u64 != info.store_size => f.write_str("..."),
            TypeKind::Vector { element, lanes } if self.types.bits(element).is_some_and(|bits| bits % 8 == 0) => {
                let stride = self.types[element].store_size;
                self.write_members(f, ["<", ">"], (0..lanes).map(|lane| (element, u64::from(lane) * stride)), own)
            }
            TypeKind::Int(1) => write!(f, "{}", own[0] & 1 == 1),
            TypeKind::Int(bits @ ..=128) => {
                write!(f, "{}", (unsigned(own, bits) as i128) << (128 - bits) >> (128 - bits))
            }
            TypeKind::Pointer { .. } => match unsigned(own, 64) {
                0 => f.write_str("null"),
                address => write!(f, "{address:#x}"),
            },
            TypeKind::Float(FloatKind::Float) => write!(f, "{:?}", f32::from_bits(unsigned(own, 32) as u32)),
            TypeKind::Float(FloatKind::Double) => write!(f, "{:?}", f64::from_bits(unsigned(own, 64) as u64)),
            TypeKind::Float(kind) if let Some(near) = as_double(kind, own) => write!(f, "{near:?}"),
            _ => f.write_str("0x").and_then(|()| own.iter().rev().try_for_each(|byte| write!(f, "{byte:02x}"))),
        }
    }

    fn write_members(
        &mut self,
        f: &mut Formatter<'_>,
        [open, close]: [&str; 2],
        members: impl Iterator<Item = (Type, u64)>,
        bytes: &[u8],
    ) -> fmt::Result {
        f.write_str(open)?;
        for (index, (ty, offset)) in members.enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            let Some(bytes) = bytes.get(offset as usize..).filter(|_| self.members_left > 0) else {
                f.write_str("...")?;
                break;
            };
            self.members_left -= 1;
            self.write(f, ty, bytes)?;
        }
        f.write_str(close)
    }
}

/// Whether it is some printable characters, and then only zeros.
fn is_text(bytes: &[u8]) -> bool {
    let (text, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len()));
    let is_printable = |text: &str| text.chars().all(|c| !c.is_control() || c.is_ascii_whitespace());
    !text.is_empty() && str::from_utf8(text).is_ok_and(is_printable) && rest.iter().all(|&byte| byte == 0)
}

fn write_text(f: &mut Formatter<'_>, bytes: &[u8], size: u64) -> fmt::Result {
    write!(f, "{:?}", String::from_utf8_lossy(bytes).trim_end_matches('\0'))?;
    if bytes.len() as u64 == size { Ok(()) } else { f.write_str("...") }
}

/// About the same number, if it is finite and a double can come near it.
fn as_double(kind: FloatKind, bytes: &[u8]) -> Option<f64> {
    let (exponent_bits, fraction_bits) = match kind {
        FloatKind::Half => (5, 10),
        FloatKind::BFloat => (8, 7),
        FloatKind::X86Fp80 => (15, 63),
        FloatKind::Fp128 => (15, 112),
        _ => return None,
    };
    let (bits, all_ones) = (unsigned(bytes, kind.bits()), (1 << exponent_bits) - 1);
    let exponent = (bits >> (kind.bits() - 1 - exponent_bits)) as i32 & all_ones;
    let fraction = (bits & ((1 << fraction_bits) - 1)) as f64 / 2f64.powi(fraction_bits);
    let size = (fraction + f64::from(exponent != 0)) * 2f64.powi(exponent.max(1) - all_ones / 2);
    let is_near = exponent != all_ones && (size.is_normal() || (exponent == 0 && fraction == 0.0));
    is_near.then_some(if bits >> (kind.bits() - 1) == 1 { -size } else { size })
}
