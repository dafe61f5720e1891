//! Emits the instructions that stand in for memory: casts between types of one size, and shifts of bytes.

use crate::{Access, Align, BinaryOp, Body, CastOp, Inst, Op, Ordering, Type, TypeKind, Types, Value, ValueKind};

const UNALIGNED: Access = Access { align: Align::ONE, volatile: false, ordering: Ordering::NotAtomic };

pub(super) struct Emitter<'a> {
    pub types: &'a Types,
    pub body: &'a mut Body,
    pub insts: Vec<Inst>,
    /// The place in the text of the instruction being replaced.
    pub offset: u32,
}

impl Emitter<'_> {
    pub fn ty(&self, value: Value) -> Type {
        self.body.values[value].ty
    }

    pub fn emit(&mut self, ty: Type, op: Op) -> Value {
        let result = self.body.values.add(ty, ValueKind::Result);
        self.insts.push(Inst { op, result, offset: self.offset });
        result
    }

    pub fn int(&self, bytes: u32) -> Type {
        self.types.int(bytes * 8).expect("variables are narrower than the widest integer")
    }

    /// What a load of `to` gives after a store of `value`, which has as many bytes.
    #[inline]
    pub fn reinterpret(&mut self, value: Value, to: Type) -> Value {
        if self.ty(value) == to {
            return value;
        }
        let number = self.as_integer(value);
        let number = self.resize(number, self.integer_like(to));
        self.cast(if self.is_pointer(to) { CastOp::IntToPtr } else { CastOp::Bitcast }, number, to)
    }

    /// The bytes of `value` from `skip` on, as an integer of type `to` with zeros above them.
    pub fn bytes_of(&mut self, value: Value, skip: u32, to: Type) -> Value {
        let number = self.as_integer(value);
        // A narrow type such as `i1` may have no bits that far up.
        let number = self.resize(number, self.int(self.types[self.ty(value)].store_size as u32));
        let number = self.shift(BinaryOp::LShr, number, skip);
        self.resize(number, to)
    }

    pub fn shift(&mut self, op: BinaryOp, lhs: Value, bytes: u32) -> Value {
        if bytes == 0 {
            return lhs;
        }
        let ty = self.ty(lhs);
        let rhs = self.integer(ty, u64::from(bytes * 8).to_le_bytes().into_iter().chain(std::iter::repeat(0)));
        self.emit(ty, Op::Binary { op, lhs, rhs })
    }

    /// A value of `ty`, which is `len` bytes long, with `byte` in each.
    pub fn filled(&mut self, ty: Type, len: u32, byte: u8) -> Value {
        if byte == 0 && (len > 8 || self.is_pointer(ty)) {
            return self.body.values.add(ty, ValueKind::Zero);
        }
        let number = self.integer(self.int(len), std::iter::repeat(byte));
        self.reinterpret(number, ty)
    }

    pub fn load(&mut self, ty: Type, base: Value, offset: u32) -> Value {
        let pointer = self.address(base, offset);
        self.emit(ty, Op::Load { pointer, access: UNALIGNED })
    }

    pub fn store(&mut self, value: Value, base: Value, offset: u32) {
        let op = Op::Store { pointer: self.address(base, offset), value, access: UNALIGNED };
        self.insts.push(Inst { op, result: Value::NONE, offset: self.offset });
    }

    fn address(&mut self, base: Value, offset: u32) -> Value {
        if offset == 0 {
            return base;
        }
        let index = self.body.values.add(Type::I64, ValueKind::Bits(offset.into()));
        let indices = self.body.values.lists.list([index]);
        self.emit(self.ty(base), Op::GetElementPtr { source: Type::I8, base, indices })
    }

    /// A constant of an integer type of whole bytes, from as many `bytes` as it takes.
    fn integer(&mut self, ty: Type, bytes: impl Iterator<Item = u8>) -> Value {
        let len = self.types[ty].store_size as usize;
        let bytes = bytes.take(len);
        let kind = match len {
            ..=8 => ValueKind::Bits(bytes.enumerate().map(|(at, byte)| u64::from(byte) << (8 * at)).sum()),
            _ => ValueKind::Bytes(self.body.values.bytes.list(bytes)),
        };
        self.body.values.add(ty, kind)
    }

    fn is_pointer(&self, ty: Type) -> bool {
        matches!(self.types.kind(ty), TypeKind::Pointer { .. })
    }

    fn integer_like(&self, ty: Type) -> Type {
        let bits = self.types.bits(ty).and_then(|bits| self.types.int(bits as u32).ok());
        bits.expect("only small numbers, pointers and vectors are converted")
    }

    fn as_integer(&mut self, value: Value) -> Value {
        let ty = self.ty(value);
        self.cast(if self.is_pointer(ty) { CastOp::PtrToInt } else { CastOp::Bitcast }, value, self.integer_like(ty))
    }

    fn resize(&mut self, number: Value, to: Type) -> Value {
        let narrows = self.types.int_bits(to) < self.types.int_bits(self.ty(number));
        self.cast(if narrows { CastOp::Trunc } else { CastOp::ZExt }, number, to)
    }

    fn cast(&mut self, op: CastOp, value: Value, to: Type) -> Value {
        if self.ty(value) == to { value } else { self.emit(to, Op::Cast { op, value }) }
    }
}
