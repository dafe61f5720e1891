//! Where the constants of a module or a function lie. None is decoded until it is used.

use super::fields::pick;
use super::stream::{Abbreviation, Cursor, Entry, Extent, Record, Stream};
use crate::{Error, Result, Type};

pub mod code {
    pub const SET_TYPE: u64 = 1;
    pub const NULL: u64 = 2;
    pub const UNDEF: u64 = 3;
    pub const INTEGER: u64 = 4;
    pub const WIDE_INTEGER: u64 = 5;
    pub const FLOAT: u64 = 6;
    pub const AGGREGATE: u64 = 7;
    pub const STRING: u64 = 8;
    pub const C_STRING: u64 = 9;
    pub const BINARY: u64 = 10;
    pub const CAST: u64 = 11;
    pub const GEP_UNFLAGGED: u64 = 12;
    pub const SELECT: u64 = 13;
    pub const EXTRACT_ELEMENT: u64 = 14;
    pub const INSERT_ELEMENT: u64 = 15;
    pub const SHUFFLE: u64 = 16;
    pub const COMPARE: u64 = 17;
    pub const SHUFFLE_RESIZING: u64 = 19;
    pub const GEP_INBOUNDS: u64 = 20;
    pub const BLOCK_ADDRESS: u64 = 21;
    pub const DATA: u64 = 22;
    pub const GEP_INRANGE_INDEX: u64 = 24;
    pub const UNARY: u64 = 25;
    pub const POISON: u64 = 26;
    pub const DSO_LOCAL_EQUIVALENT: u64 = 27;
    pub const INLINE_ASM_UNTYPED: u64 = 28;
    pub const NO_CFI: u64 = 29;
    pub const INLINE_ASM: u64 = 30;
    pub const GEP_INRANGE: u64 = 31;
    pub const GEP: u64 = 32;
    pub const PTRAUTH: u64 = 33;
    pub const PTRAUTH_DEACTIVATABLE: u64 = 34;
}

struct Constant {
    /// Where its record begins, in bits.
    position: usize,
    ty: Type,
    /// Whether it is all zero or undefined.
    blank: bool,
}

#[derive(Default)]
pub struct ConstantTable {
    /// The value number of the first constant.
    first: u64,
    constants: Vec<Constant>,
    extent: Option<Extent>,
    /// The block's abbreviations, if it adds any to those that it starts with.
    abbreviations: Option<Vec<Abbreviation>>,
}

impl ConstantTable {
    pub fn read(stream: Stream, extent: Option<Extent>, first: u64, types: &[Type]) -> Result<Self> {
        let Some(block) = extent else { return Ok(Self { first, ..Self::default() }) };
        let mut cursor = stream.enter(block);
        let (mut constants, mut ty) = (Vec::with_capacity(block.estimate_records()), Type::I32);
        loop {
            let position = cursor.position();
            match cursor.next()? {
                Entry::End => break,
                Entry::Block(_) => {}
                Entry::Record(record) if record.code == code::SET_TYPE => {
                    ty = *pick(types, cursor.fields(record)?.next()?, "type")?;
                }
                Entry::Record(record) => {
                    let blank = matches!(record.code, code::NULL | code::UNDEF | code::POISON);
                    constants.push(Constant { position, ty, blank });
                    cursor.skip(record)?;
                }
            }
        }
        Ok(Self { first, constants, extent, abbreviations: cursor.into_own_abbreviations() })
    }

    /// The value number after the last constant's.
    #[inline]
    pub fn end(&self) -> u64 {
        self.first + self.constants.len() as u64
    }

    fn get(&self, number: u64) -> Option<&Constant> {
        self.constants.get(number.checked_sub(self.first)? as usize)
    }

    pub fn is_zero_or_undefined(&self, number: u64, ty: Type) -> bool {
        self.get(number).is_some_and(|constant| constant.blank && constant.ty == ty)
    }

    /// The bytes that a constant's own record takes, without its parts.
    pub fn encoded_size(&self, number: u64) -> usize {
        let (Some(constant), Some(extent)) = (self.get(number), self.extent) else { return 0 };
        let end = self.get(number + 1).map_or(extent.end(), |next| next.position);
        (end - constant.position) / 8
    }

    /// A constant's type, and its record ready to be read.
    pub fn open<'a>(&'a self, stream: Stream<'a>, number: u64) -> Result<(Type, Record, Cursor<'a>)> {
        let missing = || Error::malformed(format!("the bitcode uses value {number} as a constant, which it is not"));
        let (constant, extent) = self.get(number).zip(self.extent).ok_or_else(missing)?;
        let mut cursor = match &self.abbreviations {
            Some(abbreviations) => Cursor::new(stream.bytes, extent, abbreviations),
            None => stream.enter(extent),
        };
        cursor.seek(constant.position);
        Ok((constant.ty, cursor.next_record()?.ok_or_else(missing)?, cursor))
    }
}
