//! The values of one body or initialiser, constants included, and the pools that they draw on.

use std::ops::{Index, IndexMut};

use crate::{Arm, Block, ExprId, GlobalId, List, Op, Pool, Type, Types, Value};

#[derive(Clone, Copy, Debug)]
pub struct ValueDef {
    pub ty: Type,
    pub kind: ValueKind,
}

/// Equal constants need not be the same [`Value`]. A constant's parts always have lower ids than it has.
#[derive(Clone, Copy, Debug)]
pub enum ValueKind {
    Argument(u32),
    /// The result of the instruction that names this value.
    Result,
    Global(GlobalId),
    /// An integer or float of at most 64 bits, as its bit pattern with zeros above.
    Bits(u64),
    /// A wider number, or an array or vector of numbers of whole bytes, as it lies in memory: `store_size` bytes.
    Bytes(List<u8>),
    /// `null`, `zeroinitializer` or `none`. A number of at most 64 bits is `Bits(0)` instead.
    Zero,
    /// `undef` or `poison`.
    Undefined,
    /// The members of a struct, an array or a vector.
    Aggregate(List<Value>),
    /// A vector with the same constant in every lane.
    Splat(Value),
    Expr(ExprId),
    BlockAddress {
        function: GlobalId,
        block: Block,
    },
    /// The address of a read-only copy of a constant. Only passes make one, and only an initialiser can use it.
    AddressOf(Value),
    /// An index into [`Values::asm`].
    InlineAsm(u32),
    /// A metadata operand: its text if it is a string or a node that holds just one string, and otherwise empty.
    Metadata(List<u8>),
}

impl ValueKind {
    #[inline]
    pub fn is_constant(&self) -> bool {
        !matches!(self, Self::Argument(_) | Self::Result)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InlineAsm {
    pub template: String,
    pub constraints: String,
    pub side_effects: bool,
    pub intel_dialect: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Values {
    pub defs: Vec<ValueDef>,
    pub exprs: Vec<Op>,
    pub asm: Vec<InlineAsm>,
    pub lists: Pool<Value>,
    pub numbers: Pool<u32>,
    pub bytes: Pool<u8>,
    pub arms: Pool<Arm>,
    pub blocks: Pool<Block>,
}

impl Values {
    #[inline]
    pub fn add(&mut self, ty: Type, kind: ValueKind) -> Value {
        self.defs.push(ValueDef { ty, kind });
        Value::new(self.defs.len() - 1)
    }

    pub fn add_expr(&mut self, ty: Type, op: Op) -> Value {
        self.exprs.push(op);
        self.add(ty, ValueKind::Expr(ExprId::new(self.exprs.len() - 1)))
    }

    /// The bit pattern of a constant number of at most 64 bits.
    #[inline]
    pub fn bits(&self, value: Value) -> Option<u64> {
        if let ValueKind::Bits(bits) = self[value].kind { Some(bits) } else { None }
    }

    #[inline]
    pub fn global(&self, value: Value) -> Option<GlobalId> {
        if let ValueKind::Global(global) = self[value].kind { Some(global) } else { None }
    }

    /// The field that a `getelementptr` index picks from a struct: a constant `i32`, or a vector of equal ones.
    #[inline]
    pub fn field_index(&self, types: &Types, index: Value) -> Option<u64> {
        fn common(mut lanes: impl Iterator<Item = Option<u64>>) -> Option<u64> {
            let first = lanes.next()?;
            first.filter(|_| lanes.all(|lane| lane == first))
        }
        match self[index].kind {
            _ if types.scalar(self[index].ty) != Type::I32 => None,
            ValueKind::Bits(bits) => Some(bits),
            ValueKind::Zero => Some(0),
            ValueKind::Splat(lane) => self.bits(lane),
            ValueKind::Aggregate(lanes) => common(self[lanes].iter().map(|&lane| self.bits(lane))),
            ValueKind::Bytes(bytes) => {
                common(self[bytes].as_chunks().0.iter().map(|&lane| Some(u32::from_le_bytes(lane).into())))
            }
            _ => None,
        }
    }

    /// Visits the constants that a constant is made of.
    #[inline]
    pub fn for_each_part(&self, constant: Value, mut visit: impl FnMut(Value)) {
        match self[constant].kind {
            ValueKind::Aggregate(members) => self[members].iter().copied().for_each(visit),
            ValueKind::Splat(part) | ValueKind::AddressOf(part) => visit(part),
            ValueKind::Expr(expr) => self.for_each_operand(&self.exprs[expr.index()], visit),
            _ => {}
        }
    }
}

impl Index<Value> for Values {
    type Output = ValueDef;

    #[inline]
    fn index(&self, value: Value) -> &ValueDef {
        &self.defs[value.index()]
    }
}

impl IndexMut<Value> for Values {
    #[inline]
    fn index_mut(&mut self, value: Value) -> &mut ValueDef {
        &mut self.defs[value.index()]
    }
}

macro_rules! index_pools {
    ($($item:ty => $pool:ident),*) => {$(
        impl Index<List<$item>> for Values {
            type Output = [$item];

            #[inline]
            fn index(&self, list: List<$item>) -> &[$item] {
                &self.$pool[list]
            }
        }
    )*};
}

index_pools!(Value => lists, u32 => numbers, u8 => bytes, Arm => arms, Block => blocks);

/// What a variable starts as, or what an alias or ifunc refers to.
#[derive(Clone, Debug)]
pub struct Initializer {
    pub values: Values,
    pub root: Value,
}
