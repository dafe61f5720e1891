//! Shows blocks and instructions.

use std::fmt::{self, Display, Formatter};

use super::{Names, Printer, call_prefix, commas, function_attributes, when};
use crate::{ANY_LANE, Access, Block, Body, Call, Inst, Op, Ordering, TailKind, Type, Value, ValueKind};

impl<'a> Printer<'a> {
    pub(super) fn for_body(names: &'a Names<'a>, body: &'a Body) -> Self {
        let values = &body.values;
        let arguments = values.defs.iter().take_while(|def| matches!(def.kind, ValueKind::Argument(_))).count();
        let insts = (0..body.blocks.len()).flat_map(|block| body.block(Block::new(block)));
        let mut numbers = vec![u32::MAX; values.defs.len()];
        for (number, inst) in (arguments as u32..).zip(insts.filter(|inst| inst.result != Value::NONE)) {
            numbers[inst.result.index()] = number;
        }
        Self { names, values, numbers }
    }

    /// All of a function that follows its header.
    pub(super) fn blocks(&self, body: &Body) -> impl Display {
        fmt::from_fn(move |f| {
            if let Some(personality) = body.personality {
                write!(f, " personality {}", self.typed(personality))?;
            }
            f.write_str(" {\n")?;
            for block in 0..body.blocks.len() {
                writeln!(f, "b{block}:")?;
                body.block(Block::new(block)).iter().try_for_each(|inst| self.write_inst(f, body, inst))?;
            }
            f.write_str("}\n")
        })
    }

    fn write_inst(&self, f: &mut Formatter<'_>, body: &Body, inst: &Inst) -> fmt::Result {
        f.write_str("  ")?;
        let mut ty = Type::VOID;
        if inst.result != Value::NONE {
            write!(f, "{} = ", self.value(inst.result))?;
            ty = self.values[inst.result].ty;
        }
        self.operation(&inst.op, ty).fmt(f)?;
        if let Some(call) = inst.op.call() {
            self.write_call(f, &body.calls[call.index()])?;
        }
        f.write_str("\n")
    }

    fn write_call(&self, f: &mut Formatter<'_>, call: &Call) -> fmt::Result {
        let tail = match call.tail {
            TailKind::No => "",
            TailKind::May => "tail ",
            TailKind::Must => "musttail ",
        };
        let args = commas(self.values[call.args].iter().enumerate().map(|(index, &arg)| {
            let attributes = self.names.param_attributes(call.attributes.param(index));
            format!("{}{attributes} {}", self.names.ty(self.values[arg].ty), self.value(arg))
        }));
        write!(f, " {tail}{}{}", call_prefix(call.conv, &call.attributes), self.names.ty(call.signature))?;
        write!(f, " {}({args}){}", self.value(call.callee), function_attributes(call.attributes.function))
    }

    /// Leaves out the details of a call.
    pub(super) fn operation(&self, op: &Op, result: Type) -> impl Display {
        fmt::from_fn(move |f| self.write_operation(f, op, result))
    }

    fn write_operation(&self, f: &mut Formatter<'_>, op: &Op, result: Type) -> fmt::Result {
        let (values, result) = (self.values, self.names.ty(result));
        let operands = fmt::from_fn(|f| {
            let mut operands = Vec::new();
            values.for_each_operand(op, |operand| operands.push(operand));
            commas(operands.iter().map(|&operand| self.typed(operand))).fmt(f)
        });
        let labels = |targets: &[Block]| commas(targets.iter().map(|target| format!("%b{}", target.0))).to_string();
        match *op {
            Op::Binary { op, .. } => write!(f, "{} {operands}", op.name()),
            Op::FNeg(_) => write!(f, "fneg {operands}"),
            Op::Freeze(_) => write!(f, "freeze {operands}"),
            Op::Cast { op, .. } => write!(f, "{} {operands} to {result}", op.name()),
            Op::ICmp { predicate, .. } => write!(f, "icmp {} {operands}", predicate.name()),
            Op::FCmp { predicate, .. } => write!(f, "fcmp {} {operands}", predicate.name()),
            Op::Select { .. } => write!(f, "select {operands}"),
            Op::Alloca { ty, align, .. } => {
                write!(f, "alloca {}, {operands}, align {}", self.names.ty(ty), align.bytes())
            }
            Op::Load { access, .. } => write!(f, "load {result}, {operands}{}", details(access)),
            Op::Store { pointer, value, access } => {
                write!(f, "store {}, {}{}", self.typed(value), self.typed(pointer), details(access))
            }
            Op::GetElementPtr { source, .. } => write!(f, "getelementptr {}, {operands}", self.names.ty(source)),
            Op::Fence { ordering, single_thread } => {
                write!(f, "fence {}{}", when(single_thread, "singlethread "), ordering.name())
            }
            Op::CmpXchg { access, .. } => write!(f, "cmpxchg {operands}{}", details(access)),
            Op::AtomicRmw { op, access, .. } => write!(f, "atomicrmw {} {operands}{}", op.name(), details(access)),
            Op::VaArg(_) => write!(f, "va_arg {operands}, {result}"),
            Op::ExtractElement { .. } => write!(f, "extractelement {operands}"),
            Op::InsertElement { .. } => write!(f, "insertelement {operands}"),
            Op::ShuffleVector { mask, .. } => {
                let lane = |&lane: &u32| if lane == ANY_LANE { "undef".to_string() } else { lane.to_string() };
                write!(f, "shufflevector {operands}, <{}>", commas(values[mask].iter().map(lane)))
            }
            Op::ExtractValue { path, .. } => write!(f, "extractvalue {operands}, {}", commas(&values[path])),
            Op::InsertValue { path, .. } => write!(f, "insertvalue {operands}, {}", commas(&values[path])),
            Op::Phi(arms) => {
                let arms = values[arms].iter().map(|arm| format!("[ {}, %b{} ]", self.value(arm.value), arm.block.0));
                write!(f, "phi {result} {}", commas(arms))
            }
            Op::Call(_) => f.write_str("call"),
            Op::LandingPad { cleanup, .. } => {
                write!(f, "landingpad {result}{} [{operands}]", when(cleanup, " cleanup"))
            }
            Op::Return(Some(_)) => write!(f, "ret {operands}"),
            Op::Return(None) => f.write_str("ret void"),
            Op::Jump(target) => write!(f, "br {}", labels(&[target])),
            Op::Branch { then, otherwise, .. } => write!(f, "br {operands}, {}", labels(&[then, otherwise])),
            Op::Switch { default, cases, .. } => {
                let cases = values[cases].iter().map(|case| format!("{}: %b{}", self.value(case.value), case.block.0));
                write!(f, "switch {operands}, {} [{}]", labels(&[default]), commas(cases))
            }
            Op::IndirectBr { targets, .. } => write!(f, "indirectbr {operands}, [{}]", labels(&values[targets])),
            Op::Invoke { normal, unwind, .. } => write!(f, "invoke to %b{} unwind %b{}", normal.0, unwind.0),
            Op::CallBr { targets, .. } => write!(f, "callbr [{}]", labels(&values[targets])),
            Op::Resume(_) => write!(f, "resume {operands}"),
            Op::Unreachable => f.write_str("unreachable"),
        }
    }
}

fn details(Access { align, volatile, ordering }: Access) -> impl Display {
    fmt::from_fn(move |f| {
        if ordering != Ordering::NotAtomic {
            write!(f, " {}", ordering.name())?;
        }
        write!(f, "{}, align {}", when(volatile, " volatile"), align.bytes())
    })
}
