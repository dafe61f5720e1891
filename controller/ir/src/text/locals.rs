//! The values and labels of one function, which share a namespace and may be used before they are defined.

use std::num::NonZeroU32;

use super::names::{Name, NameMap, Numbering};
use super::parser::Parser;
use crate::{Block, Error, Result, Type, Value, ValueKind};

/// Packed, so that an `Option` of it fits in registers.
#[derive(Clone, Copy)]
struct Local {
    /// A [`Value`], or for a label an index into [`Locals::blocks`].
    id: u32,
    /// The type, then whether it is defined yet, then a 1. A file cannot spell 2^30 types.
    tag: NonZeroU32,
}

impl Local {
    #[inline(always)]
    fn new(id: u32, ty: Type, defined: bool) -> Self {
        Self { id, tag: NonZeroU32::MIN | ty.0 << 2 | u32::from(defined) << 1 }
    }

    #[inline(always)]
    fn ty(self) -> Type {
        Type(self.tag.get() >> 2)
    }

    #[inline(always)]
    fn is_defined(self) -> bool {
        self.tag.get() & 2 != 0
    }
}

pub(super) struct Locals<'a> {
    names: NameMap<'a, Local>,
    numbering: Numbering,
    /// Each label's block. Blocks count in the order of definition, but labels in the order of first mention.
    blocks: Vec<Block>,
    /// Where each name that was used before its definition was first used.
    early_uses: Vec<u32>,
    undefined: usize,
}

impl Locals<'_> {
    pub fn for_text(bytes: usize) -> Self {
        let (numbering, blocks, early_uses) = Default::default();
        Self { names: NameMap::for_text(bytes), numbering, blocks, early_uses, undefined: 0 }
    }

    /// The block of a label that [`Parser::label`] gave.
    #[inline]
    pub fn block_of(&self, label: Block) -> Block {
        self.blocks[label.index()]
    }

    pub fn block_named(&self, name: &Name) -> Option<Block> {
        self.names.get(name).filter(|local| local.ty() == Type::LABEL).map(|local| self.block_of(Block(local.id)))
    }

    pub fn into_owned(self) -> Locals<'static> {
        let Self { names, numbering, blocks, early_uses, undefined } = self;
        Locals { names: names.into_owned(), numbering, blocks, early_uses, undefined }
    }
}

impl<'a> Parser<'a> {
    /// Takes `%name` as a value of type `ty`.
    #[inline(always)]
    pub fn local_value(&mut self, ty: Type) -> Result<Value> {
        if ty == Type::LABEL {
            return Err(self.label_as_value(self.pos));
        }
        self.use_local(ty).map(Value)
    }

    /// Takes `%name` as a label. The result stands in for its block until [`Locals::block_of`] can tell that.
    #[inline]
    pub fn label(&mut self) -> Result<Block> {
        if self.peek() != b'%' {
            return Err(self.expected("a label such as `%name`"));
        }
        self.use_local(Type::LABEL).map(Block)
    }

    /// Takes `label %name`.
    pub fn typed_label(&mut self) -> Result<Block> {
        self.expect_word("label")?;
        self.label()
    }

    #[inline(always)]
    fn use_local(&mut self, ty: Type) -> Result<u32> {
        if let Some((number, end)) = self.few_digits(self.pos + 1)
            && let Some(local) = self.locals.names.numbers.get(number)
            && local.ty() == ty
        {
            self.advance_to(end);
            return Ok(local.id);
        }
        self.use_any_local(ty)
    }

    #[inline(never)]
    fn use_any_local(&mut self, ty: Type) -> Result<u32> {
        let at = self.pos;
        let name = self.name()?;
        match self.locals.names.get(&name) {
            Some(local) if local.ty() == ty => Ok(local.id),
            Some(local) if local.is_defined() => Err(self.wrong_type(at, local.ty(), ty)),
            Some(local) => Err(self.used_otherwise(at, "used", ty, local.ty())),
            None => {
                let id = self.add_local(ty);
                self.locals.names.insert(name, Local::new(id, ty, false));
                self.locals.early_uses.push(at as u32);
                self.locals.undefined += 1;
                Ok(id)
            }
        }
    }

    /// Defines an argument or a result, whose definition begins at `at`.
    #[inline(always)]
    pub fn define_value(&mut self, name: Name<'a>, at: usize, ty: Type) -> Result<Value> {
        if ty == Type::LABEL {
            return Err(self.label_as_value(at));
        }
        self.define_local(name, at, ty).map(Value)
    }

    pub fn define_label(&mut self, name: Name<'a>, at: usize, block: Block) -> Result<()> {
        let id = self.define_local(name, at, Type::LABEL)?;
        self.locals.blocks[id as usize] = block;
        Ok(())
    }

    #[inline(always)]
    fn define_local(&mut self, name: Name<'a>, at: usize, ty: Type) -> Result<u32> {
        let name = self.locals.numbering.assign(name).map_err(|least| self.misnumbered(at, least))?;
        let id = match self.locals.names.get(&name) {
            None => self.add_local(ty),
            Some(local) if local.is_defined() => return Err(self.error_about(at, "is defined twice")),
            Some(used) if used.ty() != ty => return Err(self.defined_otherwise(&name, at, ty, used.ty())),
            Some(used) => {
                self.locals.undefined -= 1;
                used.id
            }
        };
        self.locals.names.insert(name, Local::new(id, ty, true));
        Ok(id)
    }

    #[inline(always)]
    fn add_local(&mut self, ty: Type) -> u32 {
        if ty != Type::LABEL {
            return self.values.add(ty, ValueKind::Result).0;
        }
        self.locals.blocks.push(Block(0));
        self.locals.blocks.len() as u32 - 1
    }

    /// Fails at the first use of a name that was never defined.
    pub fn check_locals_defined(&self) -> Result<()> {
        if self.locals.undefined == 0 {
            return Ok(());
        }
        for (at, name) in self.early_uses() {
            if let Some(local) = self.locals.names.get(&name).filter(|local| !local.is_defined()) {
                let what = if local.ty() == Type::LABEL { "label" } else { "value" };
                return Err(self.error(at, format!("the {what} `{}` is not defined", self.spelling(at))));
            }
        }
        Ok(())
    }

    fn early_uses(&self) -> impl Iterator<Item = (usize, Name<'a>)> {
        let reread = |at: usize| Some((at, self.onwards_from(at).name().ok()?));
        self.locals.early_uses.iter().filter_map(move |&at| reread(at as usize))
    }

    #[cold]
    fn label_as_value(&self, at: usize) -> Error {
        self.unsupported(at, "a value of type `label`")
    }

    #[cold]
    pub fn misnumbered(&self, at: usize, least: u64) -> Error {
        let rule = "numbers must rise, and whatever has no name takes one too";
        self.error_about(at, format_args!("is out of order: the next free number is {least} ({rule})"))
    }

    #[cold]
    fn used_otherwise(&self, at: usize, how: &str, here: Type, earlier: Type) -> Error {
        let (here, earlier) = (self.types.display(here), self.types.display(earlier));
        self.error_about(at, format_args!("is {how} as `{here}` here, but was used as `{earlier}` before"))
    }

    /// Points at the use when the definition does not spell the name.
    #[cold]
    fn defined_otherwise(&self, name: &Name, at: usize, defined: Type, used: Type) -> Error {
        match self.early_uses().find(|(_, early)| early == name) {
            Some((use_at, _)) if self.byte(at) != b'%' => self.wrong_type(use_at, defined, used),
            _ => self.used_otherwise(at, "defined", defined, used),
        }
    }
}
