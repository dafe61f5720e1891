//! Writes a function straight into its data-flow graph, as the lowering does.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::*;
use cranelift_codegen::isa::CallConv;
use farjit_codegen::{Clif, Name};
use farjit_link::SymbolRef;

pub fn signature(params: &[Type], returns: &[Type]) -> Signature {
    let plain = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature { params: plain(params), returns: plain(returns), call_conv: CallConv::SystemV }
}

pub fn block_arguments(values: &[Value]) -> Vec<BlockArg> {
    values.iter().copied().map(BlockArg::Value).collect()
}

pub struct Builder {
    pub clif: Clif,
    current: Block,
}

impl Builder {
    /// Returns the function's parameters too.
    pub fn new(signature: Signature) -> (Self, Vec<Value>) {
        let types: Vec<_> = signature.params.iter().map(|parameter| parameter.value_type).collect();
        let function = Function::with_name_signature(UserFuncName::default(), signature);
        let mut builder = Self { clif: Clif::new(function), current: Block::from_u32(0) };
        let entry = builder.block(&types);
        let parameters = builder.enter(entry);
        (builder, parameters)
    }

    pub fn block(&mut self, types: &[Type]) -> Block {
        let dfg = &mut self.clif.function.dfg;
        let block = dfg.make_block();
        types.iter().for_each(|&ty| _ = dfg.append_block_param(block, ty));
        block
    }

    /// Appends a block to the layout, and returns its parameters.
    pub fn enter(&mut self, block: Block) -> Vec<Value> {
        self.clif.function.layout.append_block(block);
        self.current = block;
        self.clif.function.dfg.block_params(block).to_vec()
    }

    pub fn at_end(&mut self) -> FuncCursor<'_> {
        FuncCursor::new(&mut self.clif.function).at_bottom(self.current)
    }

    pub fn ty(&self, value: Value) -> Type {
        self.clif.function.dfg.value_type(value)
    }

    pub fn results(&self, inst: Inst) -> Vec<Value> {
        self.clif.function.dfg.inst_results(inst).to_vec()
    }

    pub fn integer(&mut self, ty: Type, bits: u64) -> Value {
        self.at_end().ins().iconst(ty, (bits & (u64::MAX >> (64 - ty.bits()))) as i64)
    }

    pub fn name(&mut self, name: Name) -> ExternalName {
        ExternalName::User(self.clif.function.declare_imported_user_function(name.into()))
    }

    pub fn import(&mut self, name: Name, signature: Signature) -> FuncRef {
        let (name, signature) = (self.name(name), self.clif.function.import_signature(signature));
        self.clif.function.import_function(ExtFuncData { name, signature, colocated: true, patchable: false })
    }

    pub fn thread_local(&mut self, symbol: SymbolRef) -> Value {
        let name = self.name(Name::Symbol(symbol));
        let data = GlobalValueData::Symbol { name, offset: 0.into(), colocated: true, tls: true };
        let global = self.clif.function.create_global_value(data);
        self.at_end().ins().tls_value(types::I64, global)
    }
}
