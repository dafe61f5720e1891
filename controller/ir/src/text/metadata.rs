//! Metadata, which is skipped except where it is an operand that holds a string.

use std::borrow::Cow;

use super::lexer::Lexer;
use super::parser::Parser;
use crate::{Result, Type, Value, ValueKind};

impl<'a> Lexer<'a> {
    /// Skips a name such as `!dbg`, which unlike other names may hold escapes without quotes.
    #[inline]
    pub fn skip_metadata_name(&mut self) -> Result<()> {
        let mut end = self.pos + 1;
        loop {
            end += self.name_at(end).len();
            if self.byte(end) != b'\\' {
                break;
            }
            end += 1;
        }
        if self.peek() != b'!' || end == self.pos + 1 {
            return Err(self.expected("a metadata name such as `!dbg`"));
        }
        self.advance_to(end);
        Ok(())
    }

    /// Skips `!{...}` or `!Kind(...)`.
    pub fn skip_node(&mut self) -> Result<()> {
        if !self.eat(b'!') {
            return Err(self.expected("a metadata node"));
        }
        let kind = self.word();
        self.advance(kind.len());
        self.skip_group(if kind.is_empty() { b'{' } else { b'(' })
    }

    /// The string of `!"text"` or `!{!"text"}`, if either is ahead. Moves by an unspecified amount.
    fn sole_string(&mut self) -> Option<Cow<'a, [u8]>> {
        let in_node = self.eat(b'!') && self.eat(b'{');
        if in_node && !self.eat(b'!') || self.peek() != b'"' {
            return None;
        }
        self.string().ok().filter(|_| !in_node || self.peek() == b'}')
    }
}

impl Parser<'_> {
    /// Skips `!name !node`.
    #[inline]
    pub fn skip_attachment(&mut self) -> Result<()> {
        self.skip_metadata_name()?;
        self.node().map(drop)
    }

    /// Takes a comma that more operands follow. Attachments after a comma end an instruction, and are skipped.
    #[inline(always)]
    pub fn more_operands(&mut self) -> Result<bool> {
        if !self.eat(b',') {
            return Ok(false);
        }
        if self.peek() != b'!' {
            return Ok(true);
        }
        self.skip_attachments().map(|()| false)
    }

    /// Skips one or more attachments, with commas between them.
    pub fn skip_attachments(&mut self) -> Result<()> {
        loop {
            self.skip_attachment()?;
            if !self.eat(b',') {
                return Ok(());
            }
        }
    }

    /// Skips a node or a reference to one, and tells where the node is written.
    #[inline]
    fn node(&mut self) -> Result<usize> {
        let at = self.pos;
        if self.peek() != b'!' || !self.byte(at + 1).is_ascii_digit() {
            return self.skip_node().map(|()| at);
        }
        self.pos += 1;
        let number = self.number()?;
        match self.symbols.metadata.get(number) {
            Some(definition) => Ok(definition as usize),
            None if self.is_indexing() => Ok(at),
            None => Err(self.error(at, format!("the metadata `!{number}` is not defined"))),
        }
    }

    /// Takes an operand of type `metadata`.
    pub fn metadata_operand(&mut self) -> Result<Value> {
        let mut start = self.pos;
        if self.peek() != b'!' {
            self.nested(Self::operand)?;
        } else if self.byte(start + 1) == b'"' {
            self.pos += 1;
            self.raw_string()?;
        } else {
            start = self.node()?;
        }
        let mut definition = self.onwards_from(start);
        let text = definition.sole_string().unwrap_or_default();
        self.spend((definition.pos - start) as u64)?;
        let text = self.values.bytes.list(text.iter().copied());
        Ok(self.values.add(Type::METADATA, ValueKind::Metadata(text)))
    }
}
