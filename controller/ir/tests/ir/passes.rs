//! A client's passes: that they keep bodies lazy, and that the verifier catches their faults.

use farjit_ir::passes::Passes;
use farjit_ir::{Block, Body, Global, Inst, Module, Op, Type, Value, ValueKind, print};

use crate::support::read;

const TEXT: &str = "define i32 @f(i32 %x) { %y = add i32 %x, 1  ret i32 %y }  define void @faulty() { nonsense }";

#[test]
fn a_pass_adds_globals_and_rewrites_only_what_is_decoded() {
    let note_result = |module: &mut Module| {
        let last = module.add_global(b"last", Global::variable(Type::I32));
        module.rewrite_bodies("note", move |_, body, _| {
            body.rebuild(|body, _, inst, out| {
                if let Op::Return(Some(value)) = inst.op {
                    let pointer = body.values.add(Type::PTR, ValueKind::Global(last));
                    let (align, ordering) = (farjit_ir::Align::ONE, farjit_ir::Ordering::NotAtomic);
                    let access = farjit_ir::Access { align, volatile: false, ordering };
                    out.push(Inst { op: Op::Store { pointer, value, access }, result: Value::NONE, ..inst });
                }
                out.push(inst);
            });
            Ok(true)
        });
        Ok(())
    };
    let mut module = read(TEXT).unwrap();
    Passes::default().verified().with(note_result).run(&mut module).unwrap();
    let text = print::global(&module, module.find(b"f").unwrap()).unwrap();
    assert!(text.contains("store i32 %1, ptr @last"), "{text}");
}

#[test]
fn the_verifier_names_the_pass_at_fault() {
    type Fault = fn(&mut Body);
    let faults: [(Fault, &str); 5] = [
        (|body| body.insts.swap(0, 1), "does not end with its only terminator"),
        (|body| body.insts[1].op = Op::Return(Some(Value(99))), "a value that does not exist"),
        (|body| body.insts[1].op = Op::Jump(Block(7)), "a block that does not exist"),
        (|body| body.insts[0].result = Value(0), "a result of its own"),
        (|body| body.insts[1].op = Op::Return(None), "i32"),
    ];
    for (fault, expected) in faults {
        let mut module = read(TEXT).unwrap();
        let passes = Passes::default().verified().with_body_pass("spoil", move |_, body, _| {
            fault(body);
            Ok(true)
        });
        passes.run(&mut module).unwrap();
        let error = module.body(module.find(b"f").unwrap()).err().unwrap().to_string();
        assert!(error.contains("in function @f: after the pass `spoil`") && error.contains(expected), "{error}");
    }
}

#[test]
fn the_verifier_checks_headers() {
    let clash = |module: &mut Module| {
        module.add_global(b"f", Global::variable(Type::I8));
        Ok(())
    };
    let error = Passes::default().verified().with(clash).run(&mut read(TEXT).unwrap()).unwrap_err();
    assert!(error.to_string().contains("two globals this name"), "{error}");
}
