//! The values of one body or initialiser, constants included, and the pools that they draw on.

use std::ops::{Index, IndexMut};

use crate::{Arm, Block, ExprId, GlobalId, List, Op, Pool, Type, Types, Value};

/// What a [`Value`] stands for.
#[derive(Clone, Copy, Debug)]
pub struct ValueDef {
    /// Its type.
    pub ty: Type,
    /// Where it comes from, or which constant it is.
    pub kind: ValueKind,
}

/// Where a value comes from.
///
/// Equal constants need not be the same [`Value`]. A constant's parts always have lower ids than it has.
#[derive(Clone, Copy, Debug)]
pub enum ValueKind {
    /// The function's argument at this position, from 0.
    Argument(u32),
    /// The result of the instruction that names this value.
    Result,
    /// A global's address.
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
    /// A constant expression, in [`Values::exprs`].
    Expr(ExprId),
    /// `blockaddress`.
    BlockAddress {
        /// The function that has the block.
        function: GlobalId,
        /// A block of that function's body.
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
    /// Whether it is neither an argument nor a result.
    #[inline]
    pub fn is_constant(&self) -> bool {
        !matches!(self, Self::Argument(_) | Self::Result)
    }
}

/// The callee of a statement of inline assembly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InlineAsm {
    /// The text, with LLVM's `$0` for operands.
    pub template: String,
    /// Outputs, inputs and clobbers, between commas.
    pub constraints: String,
    /// `sideeffect`, which is C's `volatile`.
    pub side_effects: bool,
    /// `inteldialect`, in place of AT&T syntax.
    pub intel_dialect: bool,
}

/// The values of one body or initialiser. It can be indexed by a [`Value`], or by a [`List`] in any of its pools.
#[derive(Clone, Debug, Default)]
pub struct Values {
    /// By [`Value`].
    pub defs: Vec<ValueDef>,
    /// The operations of constant expressions, by [`ExprId`].
    pub exprs: Vec<Op>,
    /// What [`ValueKind::InlineAsm`] refers to.
    pub asm: Vec<InlineAsm>,
    /// Arguments, indices, clauses and members.
    pub lists: Pool<Value>,
    /// Shuffle masks, and paths into aggregates.
    pub numbers: Pool<u32>,
    /// The contents of [`ValueKind::Bytes`] and [`ValueKind::Metadata`].
    pub bytes: Pool<u8>,
    /// The arms of phis and switches.
    pub arms: Pool<Arm>,
    /// The targets of `indirectbr` and `callbr`.
    pub blocks: Pool<Block>,
}

impl Values {
    /// Adds a value, even if there is an equal one.
    #[inline]
    pub fn add(&mut self, ty: Type, kind: ValueKind) -> Value {
        self.defs.push(ValueDef { ty, kind });
        Value::new(self.defs.len() - 1)
    }

    /// Adds a constant expression, whose operands must be constants.
    pub fn add_expr(&mut self, ty: Type, op: Op) -> Value {
        self.exprs.push(op);
        self.add(ty, ValueKind::Expr(ExprId::new(self.exprs.len() - 1)))
    }

    /// The bit pattern of a constant number of at most 64 bits.
    #[inline]
    pub fn bits(&self, value: Value) -> Option<u64> {
        if let ValueKind::Bits(bits) = self[value].kind { Some(bits) } else { None }
    }

    /// The global whose address a value is, if it is just that.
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
    /// The constant and its parts.
    pub values: Values,
    /// Which of them is the whole.
    pub root: Value,
}
