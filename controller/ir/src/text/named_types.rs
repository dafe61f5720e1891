//! The definitions of named types, which may come in any order.
//!
//! A type is laid out when it is interned, so its parts must be known first. A definition that needs a missing type
//! waits, and is read again when the last that it needs arrives. No recursion follows names.

use std::mem;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::names::Name;
use super::parser::{Mention, Parser};
use crate::{Error, Result, Type, TypeKind};

#[derive(Default)]
pub(super) struct NamedTypes<'a> {
    waiting: Vec<Waiting<'a>>,
    /// Where in `waiting` each name is defined.
    definitions: FxHashMap<Name<'a>, usize>,
    /// Which of `waiting` need each name, once for each mention.
    needed_by: FxHashMap<Name<'a>, Vec<usize>>,
    /// Every use of a type before it was known.
    early_uses: Vec<Mention<'a>>,
}

struct Waiting<'a> {
    name: Mention<'a>,
    text: Range<usize>,
    needs: usize,
}

impl<'a> NamedTypes<'a> {
    /// Takes `%name = type ...`.
    pub fn define(&mut self, parser: &mut Parser<'a>) -> Result<()> {
        let name = Mention { at: parser.pos, name: parser.name()? };
        parser.expect(b'=')?;
        if !parser.eat_word("type") {
            return Err(parser.expected("`type` (an instruction can only stand inside a function)"));
        }
        if self.defines(parser, &name.name) {
            return Err(parser.error_about(name.at, "is defined twice"));
        }
        let start = parser.pos;
        let ty = if parser.eat_word("opaque") { parser.intern(start, TypeKind::Opaque)? } else { parser.ty()? };
        if parser.missing_types.is_empty() {
            return self.complete(parser, name.name, ty);
        }
        let index = self.waiting.len();
        for needed in &parser.missing_types {
            self.needed_by.entry(needed.name.clone()).or_default().push(index);
        }
        self.definitions.insert(name.name.clone(), index);
        self.waiting.push(Waiting { name, text: start..parser.pos, needs: parser.missing_types.len() });
        self.note_missing(parser);
        Ok(())
    }

    /// Whether the text has a definition of `name`, even one that still waits.
    pub fn defines(&self, parser: &Parser<'a>, name: &Name<'a>) -> bool {
        parser.symbols.types.get(name).is_some() || self.definitions.contains_key(name)
    }

    pub fn complete(&mut self, parser: &mut Parser<'a>, name: Name<'a>, ty: Type) -> Result<()> {
        let mut known = vec![(name, ty)];
        while let Some((name, ty)) = known.pop() {
            let dependants = self.needed_by.remove(&name).unwrap_or_default();
            parser.symbols.to_mut().types.insert(name.into_owned(), ty);
            for index in dependants {
                let waiting = &mut self.waiting[index];
                waiting.needs -= 1;
                if waiting.needs == 0 {
                    let definition = parser.elsewhere(waiting.text.clone());
                    let resume = mem::replace(&mut parser.lexer, definition);
                    known.push((waiting.name.name.clone(), parser.ty()?));
                    parser.lexer = resume;
                }
            }
        }
        Ok(())
    }

    /// Tells whether what the parser has just read needs a type that is not known yet.
    pub fn note_missing(&mut self, parser: &mut Parser<'a>) -> bool {
        let any = !parser.missing_types.is_empty();
        self.early_uses.append(&mut parser.missing_types);
        any
    }

    /// Checks, at the end of the module, that every type is known.
    pub fn check_complete(&self, parser: &Parser<'a>) -> Result<()> {
        let is_undefined = |used: &&Mention| !self.defines(parser, &used.name);
        let uses = self.early_uses.iter().chain(&parser.missing_pointees);
        if let Some(used) = uses.filter(is_undefined).min_by_key(|used| used.at) {
            return Err(parser.error(used.at, format!("the type `{}` is not defined", parser.spelling(used.at))));
        }
        let stuck = self.waiting.iter().position(|waiting| waiting.needs > 0);
        stuck.map_or(Ok(()), |stuck| Err(self.cycle_error(parser, stuck)))
    }

    /// Follows needs from `stuck` for long enough to be inside the cycle that holds it up.
    fn cycle_error(&self, parser: &Parser<'a>, stuck: usize) -> Error {
        let mut next = vec![stuck; self.waiting.len()];
        for (name, dependants) in &self.needed_by {
            if let Some(&definition) = self.definitions.get(name) {
                dependants.iter().for_each(|&dependant| next[dependant] = definition);
            }
        }
        let in_cycle = next.iter().fold(stuck, |index, _| next[index]);
        parser.error_about(self.waiting[in_cycle].name.at, "contains itself")
    }
}
