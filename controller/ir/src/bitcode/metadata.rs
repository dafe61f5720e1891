//! Finds the text of a metadata operand, such as a rounding mode or a register's name.
//!
//! Few functions have such operands, so metadata blocks are read only when one is met.

use std::ops::Range;

use super::Context;
use super::bits::Bits;
use super::fields::unknown;
use super::stream::{Extent, Stream};
use crate::{Error, Result};

mod code {
    pub const NODE: u64 = 3;
    pub const NAME: u64 = 4;
    pub const DISTINCT_NODE: u64 = 5;
    pub const KIND: u64 = 6;
    pub const NAMED_NODE: u64 = 10;
    pub const STRINGS: u64 = 35;
    pub const GLOBAL_ATTACHMENT: u64 = 36;
    pub const INDEX_OFFSET: u64 = 38;
    pub const INDEX: u64 = 39;
}

enum Item {
    /// A run of the table's `text`.
    String(Range<u32>),
    /// A node with one operand, and that operand's number.
    Holder(u64),
    Other,
}

#[derive(Default)]
pub struct MetadataTable {
    items: Vec<Item>,
    text: Vec<u8>,
}

impl MetadataTable {
    fn read(stream: Stream, blocks: &[Extent]) -> Result<Self> {
        let mut table = Self::default();
        for &extent in blocks {
            let mut cursor = stream.enter(extent);
            while let Some(record) = cursor.next_record()? {
                match record.code {
                    code::STRINGS => {
                        let (mut fields, blob) = cursor.fields_and_blob(record)?;
                        let [count, offset] = fields.array()?;
                        let damaged = || Error::malformed("the bitcode's metadata strings are damaged");
                        table.add_strings(count, offset, blob).ok_or_else(damaged)?;
                    }
                    code::NODE | code::DISTINCT_NODE => table.items.push(match *cursor.fields(record)?.0 {
                        [operand] if operand > 0 => Item::Holder(operand - 1),
                        _ => Item::Other,
                    }),
                    code::NAME
                    | code::KIND
                    | code::NAMED_NODE
                    | code::GLOBAL_ATTACHMENT
                    | code::INDEX_OFFSET
                    | code::INDEX => cursor.skip(record)?,
                    _ => {
                        cursor.skip(record)?;
                        table.items.push(Item::Other);
                    }
                }
            }
        }
        Ok(table)
    }

    /// The blob holds the strings' lengths, and from `offset` on their characters.
    fn add_strings(&mut self, count: u64, offset: u64, blob: &[u8]) -> Option<()> {
        let (lengths, characters) = blob.split_at_checked(offset as usize)?;
        let mut start = self.text.len() as u32;
        self.text.extend_from_slice(characters);
        let mut bits = Bits::new(lengths, 0);
        for _ in 0..count {
            let end = start.checked_add(bits.variable(6).try_into().ok()?)?;
            if bits.position > 8 * lengths.len() || end as usize > self.text.len() {
                return None;
            }
            self.items.push(Item::String(start..end));
            start = end;
        }
        Some(())
    }
}

/// The metadata that one function can name: the module's, and after it its own.
#[derive(Default)]
pub struct FunctionMetadata {
    blocks: Vec<Extent>,
    table: Option<MetadataTable>,
}

impl FunctionMetadata {
    pub fn add_block(&mut self, extent: Extent) {
        self.blocks.push(extent);
    }

    /// The text of a string, or of a node that holds just one. Anything else has none.
    pub fn text<'a>(&'a mut self, context: Context<'a>, number: u64) -> Result<&'a [u8]> {
        let Context { index, stream, .. } = context;
        let shared = index.metadata.get_or_init(|| MetadataTable::read(stream, &index.metadata_blocks));
        let shared = shared.as_ref().map_err(Error::clone)?;
        let own = match &mut self.table {
            Some(table) => &*table,
            unread => unread.insert(MetadataTable::read(stream, &self.blocks)?),
        };
        let find = |number: u64| {
            let (table, at) = match (number as usize).checked_sub(shared.items.len()) {
                Some(at) => (own, at),
                None => (shared, number as usize),
            };
            table.items.get(at).map(|item| (table, item)).ok_or_else(|| unknown("metadata", number))
        };
        let found = match find(number)? {
            (_, &Item::Holder(operand)) => find(operand)?,
            found => found,
        };
        match found {
            (table, Item::String(range)) => Ok(&table.text[range.start as usize..range.end as usize]),
            _ => Ok(&[]),
        }
    }
}
