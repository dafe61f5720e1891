//! Runs the little of IR that the promotion tests use, holding every value as its bytes.

use farjit_ir::{BinaryOp, Block, Body, Module, Op, Type, Value, ValueKind};

/// What undefined bytes hold. It is not zero, so that a lost write shows.
const JUNK: u8 = 0xA5;

/// Runs a function of a pointer to `memory` for `steps` blocks, and returns that memory as it ends up.
pub fn run(module: &Module, body: &Body, memory: &[u8], steps: usize) -> Vec<u8> {
    let mut machine =
        Machine { module, body, memory: memory.to_vec(), values: vec![Vec::new(); body.values.defs.len()] };
    machine.values[0] = vec![0; 8];
    let (mut from, mut block) = (Block(0), Block(0));
    for _ in 0..steps {
        let phis = body.block(block).iter().map_while(|inst| {
            let Op::Phi(arms) = inst.op else { return None };
            Some((inst.result, machine.bytes(body.values[arms].iter().find(|arm| arm.block == from).unwrap().value)))
        });
        let phis: Vec<_> = phis.collect();
        let rest = &body.block(block)[phis.len()..];
        phis.into_iter().for_each(|(result, bytes)| machine.values[result.index()] = bytes);
        from = block;
        for inst in rest {
            match inst.op {
                Op::Jump(target) => block = target,
                Op::Branch { condition, then, otherwise } => {
                    block = if machine.number(condition) == 1 { then } else { otherwise };
                }
                _ if inst.result == Value::NONE => machine.perform(inst.op),
                _ => machine.values[inst.result.index()] = machine.compute(inst.op, body.values[inst.result].ty),
            }
        }
    }
    machine.memory[..memory.len()].to_vec()
}

struct Machine<'a> {
    module: &'a Module,
    body: &'a Body,
    memory: Vec<u8>,
    values: Vec<Vec<u8>>,
}

impl Machine<'_> {
    fn size(&self, ty: Type) -> usize {
        self.module.types[ty].store_size as usize
    }

    fn bytes(&self, value: Value) -> Vec<u8> {
        let def = self.body.values[value];
        match def.kind {
            ValueKind::Bits(bits) => self.of_type(bits.into(), def.ty),
            ValueKind::Bytes(bytes) => self.body.values[bytes].to_vec(),
            ValueKind::Zero => vec![0; self.size(def.ty)],
            ValueKind::Undefined => vec![JUNK; self.size(def.ty)],
            _ => self.values[value.index()].clone(),
        }
    }

    fn number(&self, value: Value) -> u128 {
        self.bytes(value).iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte))
    }

    fn of_type(&self, number: u128, ty: Type) -> Vec<u8> {
        let unused = 128 - self.module.types.bits(ty).unwrap();
        (number << unused >> unused).to_le_bytes()[..self.size(ty)].to_vec()
    }

    fn member(&self, aggregate: Value, path: &[u32]) -> usize {
        let step =
            |(ty, total), &index: &u32| self.module.types.member(ty, index.into()).map(|(ty, at)| (ty, total + at));
        path.iter().try_fold((self.body.values[aggregate].ty, 0), step).unwrap().1 as usize
    }

    fn write(&mut self, pointer: Value, bytes: &[u8]) {
        let address = self.number(pointer) as usize;
        self.memory[address..][..bytes.len()].copy_from_slice(bytes);
    }

    fn read(&self, pointer: Value, len: usize) -> Vec<u8> {
        self.memory[self.number(pointer) as usize..][..len].to_vec()
    }

    fn perform(&mut self, op: Op) {
        let call = match op {
            Op::Store { pointer, value, .. } => return self.write(pointer, &self.bytes(value)),
            _ => &self.body.calls[op.call().unwrap().index()],
        };
        let [to, from, len, _] = self.body.values[call.args] else { panic!("{call:?}") };
        let len = self.number(len) as usize;
        match self.body.values[from].ty {
            Type::I8 => self.write(to, &self.bytes(from).repeat(len)),
            _ => self.write(to, &self.read(from, len)),
        }
    }

    fn compute(&mut self, op: Op, ty: Type) -> Vec<u8> {
        let values = &self.body.values;
        let number = match op {
            Op::Load { pointer, .. } => return self.read(pointer, self.size(ty)),
            Op::ExtractValue { aggregate, path } => {
                return self.bytes(aggregate)[self.member(aggregate, &values[path])..][..self.size(ty)].to_vec();
            }
            Op::InsertValue { aggregate, element, path } => {
                let (mut bytes, element) = (self.bytes(aggregate), self.bytes(element));
                bytes[self.member(aggregate, &values[path])..][..element.len()].copy_from_slice(&element);
                return bytes;
            }
            Op::Alloca { ty, .. } => {
                let address = self.memory.len();
                self.memory.resize(address + self.size(ty), JUNK);
                address as u128
            }
            Op::GetElementPtr { source, base, indices } => {
                self.number(base) + self.number(values[indices][0]) * self.size(source) as u128
            }
            Op::Cast { value, .. } => self.number(value),
            Op::Binary { op: BinaryOp::Add, lhs, rhs } => self.number(lhs).wrapping_add(self.number(rhs)),
            Op::Binary { op: BinaryOp::Or, lhs, rhs } => self.number(lhs) | self.number(rhs),
            Op::Binary { op: BinaryOp::Shl, lhs, rhs } => self.number(lhs) << self.number(rhs),
            Op::Binary { op: BinaryOp::LShr, lhs, rhs } => self.number(lhs) >> self.number(rhs),
            _ => panic!("{op:?}"),
        };
        self.of_type(number, ty)
    }
}
