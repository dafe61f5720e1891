//! The toy language to Cranelift IR, in any `Module`.

use std::collections::HashMap;
use std::error::Error;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{AbiParam, Block, InstBuilder, Signature, Value};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext, Variable};
use cranelift_module::{FuncId, Linkage, Module};

use crate::parse::{Expression, Function};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn program<'a>(module: &mut dyn Module, functions: &[Function<'a>]) -> Result<HashMap<&'a str, FuncId>> {
    let (mut context, mut scratch) = (module.make_context(), FunctionBuilderContext::new());
    let mut ids = HashMap::new();
    for function in functions {
        context.func.signature = signature(module, function.parameters.len());
        let id = module.declare_function(function.name, Linkage::Export, &context.func.signature)?;
        let builder = FunctionBuilder::new(&mut context.func, &mut scratch);
        Translator { module, builder, variables: HashMap::new() }.function(function)?;
        module.define_function(id, &mut context)?;
        module.clear_context(&mut context);
        ids.insert(function.name, id);
    }
    Ok(ids)
}

fn signature(module: &dyn Module, parameters: usize) -> Signature {
    let (params, returns) = (vec![AbiParam::new(I64); parameters], vec![AbiParam::new(I64)]);
    Signature { params, returns, ..module.make_signature() }
}

struct Translator<'a> {
    module: &'a mut dyn Module,
    builder: FunctionBuilder<'a>,
    variables: HashMap<&'a str, Variable>,
}

impl<'a> Translator<'a> {
    fn function(mut self, function: &Function<'a>) -> Result<()> {
        let entry = self.builder.create_block();
        self.builder.append_block_params_for_function_params(entry);
        self.builder.switch_to_block(entry);
        for (name, value) in function.parameters.iter().zip(self.builder.block_params(entry).to_vec()) {
            self.assign(name, value);
        }
        let result = self.expression(&function.body)?;
        self.builder.ins().return_(&[result]);
        self.builder.seal_all_blocks();
        self.builder.finalize(self.module.target_config());
        Ok(())
    }

    fn assign(&mut self, name: &'a str, value: Value) {
        let variable = *self.variables.entry(name).or_insert_with(|| self.builder.declare_var(I64));
        self.builder.def_var(variable, value);
    }

    fn expression(&mut self, expression: &Expression<'a>) -> Result<Value> {
        Ok(match expression {
            Expression::Number(number) => self.builder.ins().iconst(I64, *number),
            Expression::Variable(name) => {
                self.builder.use_var(*self.variables.get(name).ok_or_else(|| format!("`{name}` has no value"))?)
            }
            Expression::Assign(name, value) => {
                let value = self.expression(value)?;
                self.assign(name, value);
                value
            }
            Expression::Binary(operator, operands) => {
                let (left, right) = (self.expression(&operands[0])?, self.expression(&operands[1])?);
                self.binary(operator, left, right)
            }
            Expression::Call(name, arguments) => self.call(name, arguments)?,
            Expression::If(parts) => self.choice(parts)?,
            Expression::While(parts) => self.repetition(parts)?,
            Expression::Block(parts) => {
                let nothing = self.builder.ins().iconst(I64, 0);
                parts.iter().try_fold(nothing, |_, part| self.expression(part))?
            }
        })
    }

    fn binary(&mut self, operator: &str, left: Value, right: Value) -> Value {
        match operator {
            "+" => self.builder.ins().iadd(left, right),
            "-" => self.builder.ins().isub(left, right),
            "*" => self.builder.ins().imul(left, right),
            "/" => self.builder.ins().sdiv(left, right),
            "%" => self.builder.ins().srem(left, right),
            _ => {
                let is_less = self.builder.ins().icmp(IntCC::SignedLessThan, left, right);
                self.builder.ins().uextend(I64, is_less)
            }
        }
    }

    fn call(&mut self, name: &str, arguments: &[Expression<'a>]) -> Result<Value> {
        let id = self.module.declare_function(name, Linkage::Import, &signature(self.module, arguments.len()))?;
        let callee = self.module.declare_func_in_func(id, self.builder.func);
        let arguments = arguments.iter().map(|argument| self.expression(argument)).collect::<Result<Vec<_>>>()?;
        let call = self.builder.ins().call(callee, &arguments);
        Ok(self.builder.inst_results(call)[0])
    }

    fn choice(&mut self, [condition, then, otherwise]: &[Expression<'a>; 3]) -> Result<Value> {
        let (arms, join) = (self.branch(condition)?, self.builder.create_block());
        for (block, arm) in arms.into_iter().zip([then, otherwise]) {
            self.builder.switch_to_block(block);
            let value = self.expression(arm)?;
            self.builder.ins().jump(join, &[value.into()]);
        }
        self.builder.switch_to_block(join);
        Ok(self.builder.append_block_param(join, I64))
    }

    fn repetition(&mut self, [condition, body]: &[Expression<'a>; 2]) -> Result<Value> {
        let header = self.builder.create_block();
        self.builder.ins().jump(header, &[]);
        self.builder.switch_to_block(header);
        let [again, done] = self.branch(condition)?;
        self.builder.switch_to_block(again);
        self.expression(body)?;
        self.builder.ins().jump(header, &[]);
        self.builder.switch_to_block(done);
        Ok(self.builder.ins().iconst(I64, 0))
    }

    /// Gives the blocks for when the condition is not zero, and for when it is.
    fn branch(&mut self, condition: &Expression<'a>) -> Result<[Block; 2]> {
        let (tested, [then, otherwise]) = (self.expression(condition)?, [(); 2].map(|()| self.builder.create_block()));
        self.builder.ins().brif(tested, then, &[], otherwise, &[]);
        Ok([then, otherwise])
    }
}
