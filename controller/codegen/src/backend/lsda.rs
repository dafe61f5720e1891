//! Writes the table in which a personality routine finds a function's landing pads, in GCC's format.

use farjit_link::{Relocation, RelocationKind, Section, SectionKind};
use gimli::constants::{DW_EH_PE_absptr, DW_EH_PE_omit, DW_EH_PE_uleb128};
use gimli::leb128::write::Leb128;

use super::output::Symbols;
use crate::{Clause, Exceptions, Pad};

/// A call that has a landing pad.
pub struct LandingSite {
    pub return_offset: u32,
    pub pad_offset: u32,
    /// An index into [`Exceptions::pads`].
    pub tag: u32,
}

pub fn section(exceptions: &Exceptions, sites: &[LandingSite], code_length: u32, symbols: &mut Symbols) -> Section {
    let mut actions = Actions::default();
    let mut first_actions = vec![None; exceptions.pads.len()];

    // A personality ends the program at a call that is in no row, so rows with no pad fill the gaps.
    let mut rows = Vec::new();
    let mut covered = 0;
    for site in sites {
        let tag = site.tag as usize;
        let action = *first_actions[tag].get_or_insert_with(|| actions.add(&exceptions.pads[tag]));
        let last_byte = site.return_offset - 1;
        put_unsigned(&mut rows, [covered, last_byte - covered, 0, 0, last_byte, 1, site.pad_offset, action]);
        covered = site.return_offset;
    }
    put_unsigned(&mut rows, [covered, code_length - covered, 0, 0]);

    let mut tables = vec![DW_EH_PE_uleb128.0];
    put_unsigned(&mut tables, [rows.len() as u32]);
    tables.extend(rows);
    tables.extend(actions.records);

    let mut bytes = vec![DW_EH_PE_omit.0, DW_EH_PE_absptr.0];
    put_unsigned(&mut bytes, [(tables.len() + 8 * exceptions.types.len()) as u32]);
    bytes.extend(tables);
    let mut relocations = Vec::new();
    for caught in exceptions.types.iter().rev() {
        if let &Some(symbol) = caught {
            let (offset, target) = (bytes.len() as u32, symbols.target(symbol));
            relocations.push(Relocation { offset, kind: RelocationKind::Absolute64, target, addend: 0 });
        }
        bytes.extend([0; 8]);
    }
    bytes.extend(actions.filters);
    Section::new(SectionKind::ReadOnly, 4, bytes, relocations)
}

#[derive(Default)]
struct Actions {
    records: Vec<u8>,
    filters: Vec<u8>,
}

impl Actions {
    /// Returns what a row holds to name the pad's actions.
    fn add(&mut self, pad: &Pad) -> u32 {
        if pad.clauses.is_empty() {
            return 0;
        }
        let first = self.records.len() as u32 + 1;
        for (index, clause) in pad.clauses.iter().enumerate() {
            let selector = match clause {
                Clause::Catch(caught) => i64::from(*caught) + 1,
                Clause::Filter(allowed) => {
                    let selector = -1 - self.filters.len() as i64;
                    put_unsigned(&mut self.filters, allowed.iter().map(|allowed| allowed + 1).chain([0]));
                    selector
                }
            };
            self.records.extend_from_slice(Leb128::signed(selector).bytes());
            let distance_to_next = pad.cleanup || index + 1 < pad.clauses.len();
            self.records.push(distance_to_next.into());
        }
        if pad.cleanup {
            self.records.extend([0, 0]);
        }
        first
    }
}

fn put_unsigned(bytes: &mut Vec<u8>, numbers: impl IntoIterator<Item = u32>) {
    for number in numbers {
        bytes.extend_from_slice(Leb128::unsigned(number.into()).bytes());
    }
}
