//! Random programs that end, with branches, loops, calls and exceptions around many live values.
//!
//! Every function's first parameter points at the program's memory. Its first word is a checksum of all results.

use cranelift_codegen::dominator_tree::DominatorTree;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::types::*;
use cranelift_codegen::ir::*;
use cranelift_codegen::isa::CallConv;
use farjit_codegen::{Clif, Exceptions, Name, Pad, Thunk};
use fastrand::Rng;

use crate::builder::{Builder, block_arguments, signature};
use crate::loader::{FIRST_FREE_SYMBOL, PERSONALITY, THREAD_WORD, THROW_IF_ODD, symbol};
use crate::operations::ALL_TYPES;

pub const MEMORY_WORDS: usize = 16;
const SLOT_BYTES: i32 = 96;
const FLAGS: MemFlagsData = MemFlagsData::new();

/// Function `n` has the symbol `FIRST_FREE_SYMBOL + n`, and calls only earlier ones. The last is the main function.
pub fn program(random: &mut Rng) -> Vec<Clif> {
    let mut functions: Vec<Clif> = Vec::new();
    let mut callees = Vec::new();
    for index in (0..random.usize(1..5)).rev() {
        let is_main = index == 0;
        let signature = if is_main { signature(&[I64], &[I64]) } else { random_signature(random) };
        let may_throw = !is_main && random.bool();
        functions.push(Generator::function(
            random,
            &callees,
            signature.clone(),
            may_throw,
            if is_main { 3 } else { 2 },
        ));
        callees.push(Callee {
            name: Name::Symbol(symbol(FIRST_FREE_SYMBOL + callees.len() as u32)),
            signature,
            may_throw,
        });
    }
    functions
}

fn random_signature(random: &mut Rng) -> Signature {
    if random.u8(..3) == 0 {
        return Signature { call_conv: CallConv::Tail, ..signature(&[I64, I32, F64, I64], &[I64]) };
    }
    let returns = [I32, F64, I64, F32X4, I8].into_iter().filter(|_| random.u8(..3) > 0).collect::<Vec<_>>();
    let mut signature = signature(&[I64], &returns);
    for _ in 0..random.usize(..20) {
        let parameter = AbiParam::new(ALL_TYPES[random.usize(..ALL_TYPES.len())]);
        signature.params.push(match random.u8(..40) {
            0 => AbiParam::special(I64, ArgumentPurpose::StructArgument(8 * random.u32(1..7))),
            1..=4 if parameter.value_type.is_int() => parameter.sext(),
            5..=8 if parameter.value_type.is_int() => parameter.uext(),
            _ => parameter,
        });
    }
    signature
}

#[derive(Clone)]
struct Callee {
    name: Name,
    signature: Signature,
    may_throw: bool,
}

pub struct Generator<'a> {
    pub random: &'a mut Rng,
    pub code: Builder,
    callees: &'a [Callee],
    may_throw: bool,
    memory: Value,
    slot: StackSlot,
    /// The slot's address, which is live throughout.
    slot_start: Value,
    /// The values that dominate the current block, and whether each has been used.
    available: Vec<(Value, bool)>,
    /// Blocks that the current one may leave for, with the types of their parameters.
    exits: Vec<(Block, Vec<Type>)>,
}

impl<'a> Generator<'a> {
    fn function(random: &'a mut Rng, callees: &'a [Callee], signature: Signature, may_throw: bool, depth: u8) -> Clif {
        let (mut code, parameters) = Builder::new(signature.clone());
        let slot_bytes = SLOT_BYTES as u32 + if random.u8(..10) == 0 { 20_000 } else { 0 };
        let slot =
            code.clif.function.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, slot_bytes, 4));
        let (memory, slot_start) = (parameters[0], code.at_end().ins().stack_addr(I64, slot, 0));
        let mut this =
            Self { random, code, callees, may_throw, memory, slot, slot_start, available: vec![], exits: vec![] };
        for offset in (0..SLOT_BYTES).step_by(16) {
            let (contents, address) = (this.constant(I64X2), this.code.at_end().ins().stack_addr(I64, slot, offset));
            this.code.at_end().ins().store(FLAGS, contents, address, 0);
        }
        for (&value, parameter) in parameters.iter().zip(&signature.params).skip(1) {
            let value = match parameter.purpose {
                ArgumentPurpose::StructArgument(size) => {
                    this.code.at_end().ins().load(I64, FLAGS, value, size as i32 - 8)
                }
                _ => value,
            };
            this.offer(value);
        }
        this.statements(depth);
        this.forget_from(0);
        this.leave();
        if this.random.bool() {
            this.shuffle_blocks();
        }
        this.code.clif
    }

    pub fn choose<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    pub fn offer(&mut self, value: Value) {
        self.available.push((value, false));
    }

    pub fn value(&mut self, ty: Type) -> Value {
        let fitting: Vec<_> = (0..self.available.len()).filter(|&i| self.code.ty(self.available[i].0) == ty).collect();
        let index = match self.random.u8(..8) {
            0 => return self.constant(ty),
            _ if fitting.is_empty() && ty.is_int() => {
                let offset = self.random.i32(0..64);
                return self.code.at_end().ins().load(ty, FLAGS, self.memory, offset);
            }
            _ if fitting.is_empty() => return self.constant(ty),
            1..=3 => fitting[fitting.len() - 1],
            _ => self.choose(&fitting),
        };
        // Some values go into the checksum as well, in case their users ignore some of their bits.
        self.available[index].1 |= self.random.bool();
        self.available[index].0
    }

    fn values(&mut self, types: &[Type]) -> Vec<BlockArg> {
        types.iter().map(|&ty| self.value(ty).into()).collect()
    }

    fn some_types(&mut self) -> Vec<Type> {
        let few = [self.choose(&ALL_TYPES), self.choose(&ALL_TYPES), I64];
        (0..self.random.usize(..7)).map(|_| self.choose(&few)).collect()
    }

    /// An aligned address with at least 48 bytes after it.
    pub fn scratch_address(&mut self) -> Value {
        let offset = 8 * self.random.i32(1..4);
        let base = match self.random.u8(..3) {
            0 => self.memory,
            1 => self.slot_start,
            _ => self.code.at_end().ins().stack_addr(I64, self.slot, offset),
        };
        let offset = self.code.integer(I64, offset as u64);
        self.code.at_end().ins().iadd(base, offset)
    }

    /// Ends a scope, adding the values that nothing has used to the checksum.
    fn forget_from(&mut self, start: usize) {
        for (value, _) in self.available.split_off(start).into_iter().filter(|&(_, used)| !used) {
            let ty = self.code.ty(value);
            if ty.is_vector() {
                let words = self.bitcast(I64X2, value);
                for lane in 0..2 {
                    let word = self.code.at_end().ins().extractlane(words, lane);
                    self.add_to_checksum(word);
                }
            } else {
                let bits = if ty.is_float() { self.bitcast(ty.as_int(), value) } else { value };
                let word = if ty.bits() < 64 { self.code.at_end().ins().uextend(I64, bits) } else { bits };
                self.add_to_checksum(word);
            }
        }
    }

    fn add_to_checksum(&mut self, word: Value) {
        let (factor, memory) = (self.code.integer(I64, 0x2545_f491), self.memory);
        let mut cursor = self.code.at_end();
        let sum = cursor.ins().load(I64, FLAGS, memory, 0);
        let sum = cursor.ins().imul(sum, factor);
        let sum = cursor.ins().rotl(sum, factor);
        let sum = cursor.ins().iadd(sum, word);
        cursor.ins().store(FLAGS, sum, memory, 0);
    }

    fn enter(&mut self, block: Block) {
        self.code.enter(block).into_iter().for_each(|parameter| self.offer(parameter));
    }

    fn statements(&mut self, depth: u8) {
        for _ in 0..self.random.usize(1..16) {
            match self.random.u8(..32) {
                0 | 1 if depth > 0 => self.branch(depth - 1),
                2..=4 if depth > 0 => self.repeat(depth - 1),
                5 if depth > 0 => self.switch(depth - 1),
                6 | 7 if !self.exits.is_empty() => self.early_exit(),
                8 | 9 if !self.callees.is_empty() => {
                    let callee = self.choose(self.callees);
                    self.call(&callee);
                }
                10 => self.call(&Callee {
                    name: Name::Symbol(THROW_IF_ODD),
                    signature: signature(&[I64], &[I64]),
                    may_throw: true,
                }),
                11 => self.rare_operation(),
                _ => self.operation(),
            }
        }
    }

    /// Fills a block, which ends by going to `join`.
    fn arm(&mut self, block: Block, depth: u8, join: Block, types: &[Type]) {
        let scope = self.available.len();
        self.enter(block);
        self.statements(depth);
        let arguments = self.values(types);
        self.forget_from(scope);
        self.code.at_end().ins().jump(join, &arguments);
    }

    fn branch(&mut self, depth: u8) {
        let types = self.some_types();
        let [first, second, join] = [(); 3].map(|()| self.code.block(&types));
        let second = if self.random.bool() { second } else { join };
        let (first_arguments, second_arguments, condition) =
            (self.values(&types), self.values(&types), self.condition());
        self.code.at_end().ins().brif(condition, first, &first_arguments, second, &second_arguments);
        for block in [first, second].into_iter().filter(|&block| block != join) {
            self.arm(block, depth, join, &types);
        }
        self.enter(join);
    }

    fn switch(&mut self, depth: u8) {
        let types = self.some_types();
        let blocks @ [first, second, join] = [(); 3].map(|()| self.code.block(&types));
        let argument_lists = [self.values(&types), self.values(&types)];
        let mut targets: Vec<_> = (0..4).map(|_| self.choose(&blocks)).chain([first, second]).collect();
        self.random.shuffle(&mut targets);
        let mut edges = Vec::new();
        for target in targets {
            let arguments = self.choose(&argument_lists);
            edges.push(self.code.clif.function.dfg.block_call(target, &arguments));
        }
        let table = self.code.clif.function.create_jump_table(JumpTableData::new(edges[0], &edges[1..]));
        let (index, mask) = (self.value(I32), self.code.integer(I32, 7));
        let index = self.code.at_end().ins().band(index, mask);
        self.code.at_end().ins().br_table(index, table);
        self.arm(first, depth, join, &types);
        self.arm(second, depth, join, &types);
        self.enter(join);
    }

    /// A loop, which its body may leave or go round early.
    fn repeat(&mut self, depth: u8) {
        let types = self.some_types();
        let header = self.code.block(&[&types[..], &[I32]].concat());
        let [latch, exit] = [(); 2].map(|()| self.code.block(&types));
        let (mut arguments, trips) = (self.values(&types), self.random.u64(1..5));
        arguments.push(self.code.integer(I32, trips).into());
        self.code.at_end().ins().jump(header, &arguments);
        self.enter(header);
        let (trips, _) = self.available[self.available.len() - 1];

        let body = self.code.block(&[]);
        self.code.at_end().ins().jump(body, &[]);
        self.exits.extend([(latch, types.clone()), (exit, types.clone())]);
        self.arm(body, depth, latch, &types);
        self.exits.truncate(self.exits.len() - 2);

        let scope = self.available.len();
        self.enter(latch);
        let (mut again, out, one) = (self.values(&types), self.values(&types), self.code.integer(I32, 1));
        self.forget_from(scope);
        let trips_left = self.code.at_end().ins().isub(trips, one);
        again.push(trips_left.into());
        self.code.at_end().ins().brif(trips_left, header, &again, exit, &out);
        self.enter(exit);
    }

    fn early_exit(&mut self) {
        let ((exit, types), next) = (self.choose(&self.exits.clone()), self.code.block(&[]));
        let (arguments, condition) = (self.values(&types), self.condition());
        self.code.at_end().ins().brif(condition, exit, &arguments, next, &[]);
        self.enter(next);
    }

    fn arguments(&mut self, callee: &Callee) -> Vec<Value> {
        let argument = |(index, parameter): (usize, &AbiParam)| match parameter.purpose {
            ArgumentPurpose::StructArgument(_) => self.scratch_address(),
            _ if index == 0 && callee.name != Name::Symbol(THROW_IF_ODD) => self.memory,
            _ => self.value(parameter.value_type),
        };
        callee.signature.params.iter().enumerate().map(argument).collect()
    }

    /// Returns the reference to the callee, its signature, and at times its address.
    fn import(&mut self, callee: &Callee) -> (FuncRef, SigRef, Option<Value>) {
        let function = self.code.import(callee.name, callee.signature.clone());
        let address = (self.random.u8(..4) == 0).then(|| self.code.at_end().ins().func_addr(I64, function));
        (function, self.code.clif.function.dfg.ext_funcs[function].signature, address)
    }

    fn call(&mut self, callee: &Callee) {
        if callee.may_throw && (!self.may_throw || self.random.bool()) {
            return self.try_call(callee);
        }
        let (arguments, (function, signature, address)) = (self.arguments(callee), self.import(callee));
        let call = match address {
            Some(address) => self.code.at_end().ins().call_indirect(signature, address, &arguments),
            None => self.code.at_end().ins().call(function, &arguments),
        };
        self.code.results(call).into_iter().for_each(|result| self.offer(result));
    }

    fn try_call(&mut self, callee: &Callee) {
        let returns: Vec<_> = callee.signature.returns.iter().map(|result| result.value_type).collect();
        let extra = self.some_types();
        let all = [&returns[..], &extra[..]].concat();
        let (join, pad) = (self.code.block(&all), self.code.block(&[&[I64, I64], &all[..]].concat()));
        let normal = [(0..returns.len() as u32).map(BlockArg::TryCallRet).collect(), self.values(&extra)].concat();
        let thrown = [vec![BlockArg::TryCallExn(0), BlockArg::TryCallExn(1)], self.values(&all)].concat();
        let (arguments, (function, signature, address)) = (self.arguments(callee), self.import(callee));

        let clif = &mut self.code.clif;
        let exceptions =
            clif.exceptions.get_or_insert(Exceptions { personality: PERSONALITY, types: vec![], pads: vec![] });
        let tag = ExceptionTag::from_u32(exceptions.pads.len() as u32);
        exceptions.pads.push(Pad { clauses: vec![], cleanup: true });
        let dfg = &mut clif.function.dfg;
        let (normal, thrown) = (dfg.block_call(join, &normal), dfg.block_call(pad, &thrown));
        let table = dfg.exception_tables.push(ExceptionTableData::new(
            signature,
            normal,
            [ExceptionTableItem::Tag(tag, thrown)],
        ));
        match address {
            Some(address) => self.code.at_end().ins().try_call_indirect(address, &arguments, table),
            None => self.code.at_end().ins().try_call(function, &arguments, table),
        };

        let caught = self.code.enter(pad);
        self.add_to_checksum(caught[0]);
        self.add_to_checksum(caught[1]);
        self.code.at_end().ins().jump(join, &block_arguments(&caught[2..]));
        self.enter(join);
    }

    fn rare_operation(&mut self) {
        let operand = self.value(I64);
        let result = match self.random.u8(..4) {
            0 => {
                let address = self.code.thread_local(THREAD_WORD);
                self.code.at_end().ins().atomic_rmw(I64, FLAGS, AtomicRmwOp::Xchg, address, operand)
            }
            1 => {
                // lea rax, [rdi + n]; ret
                let thunk = Thunk { code: vec![0x48, 0x8d, 0x47, self.random.u8(..), 0xc3], ..Thunk::default() };
                let name = Name::Thunk(self.code.clif.thunks.len() as u32);
                self.code.clif.thunks.push(thunk);
                let function = self.code.import(name, signature(&[I64], &[I64]));
                let call = self.code.at_end().ins().call(function, &[operand]);
                self.code.results(call)[0]
            }
            2 => {
                // The frame holds the return address, whichever function's it is.
                let frame = self.code.at_end().ins().get_frame_pointer(I64);
                let saved = self.code.at_end().ins().load(I64, FLAGS, frame, 8);
                let return_address = self.code.at_end().ins().get_return_address(I64);
                self.code.at_end().ins().isub(saved, return_address)
            }
            _ => {
                let alias = self.code.at_end().ins().ineg(operand);
                let function = &mut self.code.clif.function;
                let inst = function.dfg.value_def(alias).unwrap_inst();
                function.layout.remove_inst(inst);
                function.dfg.clear_results(inst);
                function.dfg.change_to_alias(alias, operand);
                alias
            }
        };
        self.offer(result);
    }

    fn leave(&mut self) {
        let own = self.code.clif.function.signature.clone();
        self.statements(0);
        let is_sibling = |callee: &&Callee| callee.signature == own && (self.may_throw || !callee.may_throw);
        if let Some(callee) = self.callees.iter().rfind(is_sibling).filter(|_| own.call_conv == CallConv::Tail) {
            let (arguments, (function, signature, address)) = (self.arguments(callee), self.import(callee));
            match address {
                Some(address) => self.code.at_end().ins().return_call_indirect(signature, address, &arguments),
                None => self.code.at_end().ins().return_call(function, &arguments),
            };
        } else {
            let results: Vec<_> = own.returns.iter().map(|result| self.value(result.value_type)).collect();
            self.code.at_end().ins().return_(&results);
        }
    }

    /// Picks any order in which each block follows those that dominate it.
    fn shuffle_blocks(&mut self) {
        let function = &mut self.code.clif.function;
        let dominators = DominatorTree::with_function(function, &ControlFlowGraph::with_function(function));
        let mut ready: Vec<_> = function.layout.entry_block().into_iter().collect();
        let mut layout = Layout::new();
        while !ready.is_empty() {
            let block = ready.swap_remove(self.random.usize(..ready.len()));
            layout.append_block(block);
            function.layout.block_insts(block).for_each(|inst| layout.append_inst(inst, block));
            ready.extend(dominators.children(block));
        }
        function.layout = layout;
    }
}
