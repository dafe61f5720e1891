//! A function's definition: its arguments, blocks and instructions.

use std::mem;

use super::names::Name;
use super::parser::Parser;
use crate::{Block, Body, Error, GlobalId, Op, Result, Type, Value, ValueKind};

/// A little less than compilers print, so that a body's lists seldom grow.
const BYTES_PER_INSTRUCTION: usize = 44;

impl<'a> Parser<'a> {
    /// Takes a function from `define` on. Its `blockaddress` constants are left without their blocks.
    pub fn function_definition(&mut self, function: GlobalId) -> Result<Body> {
        let mut body = Body::new(function);
        let estimate = self.rest().len() / BYTES_PER_INSTRUCTION;
        self.insts.reserve(estimate);
        body.blocks.reserve(estimate / 4);
        self.values.defs.reserve(estimate + estimate / 2);

        body.personality = self.function_header()?.personality;
        self.expect(b'{')?;
        if self.peek() == b'}' {
            return Err(self.error(self.pos, "a function's body needs at least one block"));
        }
        while self.peek() != b'}' {
            let at = self.pos;
            let label = self.label_definition()?;
            if label.is_none() && self.eat_word("uselistorder") {
                self.skip_use_list_order()?;
                continue;
            }
            self.define_label(label.unwrap_or(Name::NONE), at, Block::new(body.blocks.len()))?;
            let start = self.insts.len() as u32;
            self.block()?;
            body.blocks.push(start..self.insts.len() as u32);
        }
        self.check_locals_defined()?;

        body.values = mem::take(&mut self.values);
        body.insts = mem::take(&mut self.insts);
        body.calls = mem::take(&mut self.calls);
        self.replace_labels_with_blocks(&mut body);
        Ok(body)
    }

    /// Defines the next argument. Nothing else has made a value yet.
    pub fn define_argument(&mut self, name: Name<'a>, at: usize, ty: Type) -> Result<()> {
        let value = self.define_value(name, at, ty)?;
        self.values[value].kind = ValueKind::Argument(value.0);
        Ok(())
    }

    fn block(&mut self) -> Result<()> {
        loop {
            let at = self.pos;
            let name = match self.peek() {
                b'%' => {
                    let name = self.name()?;
                    self.expect(b'=')?;
                    name
                }
                b'#' if self.rest().starts_with(b"#dbg_") => {
                    self.lexer.advance(1 + self.lexer.name_at(at + 1).len());
                    self.skip_group(b'(')?;
                    continue;
                }
                _ => Name::NONE,
            };
            let index = self.insts.len();
            let ty = self.instruction().map_err(|error| self.explain(at, error))?;
            if self.eat(b',') {
                self.skip_attachments()?;
            }
            let result = match ty {
                _ if ty != Type::VOID => self.define_value(name, at, ty)?,
                _ if self.byte(at) == b'%' => {
                    return Err(self.error_about(at, "names an instruction that gives no value"));
                }
                _ => Value::NONE,
            };
            if let Some(inst) = self.insts.get_mut(index) {
                (inst.result, inst.offset) = (result, at as u32);
                if inst.op.is_terminator() {
                    return Ok(());
                }
            }
        }
    }

    /// The error for a bad instruction at `at`, which may be no instruction but the end of the block.
    #[cold]
    fn explain(&self, at: usize, error: Error) -> Error {
        if self.byte(at) == b'}' || matches!(self.onwards_from(at).label_definition(), Ok(Some(_))) {
            return self.error(at, "the block before this does not end with a terminator such as `ret` or `br`");
        }
        error
    }

    /// Skips what follows `uselistorder`.
    pub fn skip_use_list_order(&mut self) -> Result<()> {
        self.ty()?;
        self.skip_value()?;
        self.expect(b',')?;
        self.skip_group(b'{')
    }

    fn replace_labels_with_blocks(&self, body: &mut Body) {
        let replace = |label: &mut Block| *label = self.locals.block_of(*label);
        body.values.arms.items_mut().iter_mut().for_each(|arm| replace(&mut arm.block));
        body.values.blocks.items_mut().iter_mut().for_each(replace);
        for block in &body.blocks {
            match &mut body.insts[block.end as usize - 1].op {
                Op::Jump(target) | Op::Switch { default: target, .. } => replace(target),
                Op::Branch { then: first, otherwise: second, .. }
                | Op::Invoke { normal: first, unwind: second, .. } => {
                    replace(first);
                    replace(second);
                }
                _ => {}
            }
        }
    }
}
