//! `cranelift_module::Module`, with functions written as CLIF text.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self, ExternalName, GlobalValueData, UserExternalName};
use cranelift_module::{DataDescription, FuncId, FuncOrDataId, Linkage, Module, ModuleError, ModuleReloc};
use farjit::{CraneliftModule, Error, Jit, RemoteAddr, Tier};

const TIERS: [Tier; 4] = [Tier::Baseline, Tier::Optimised, Tier::Auto, Tier::Stress];

fn pair(tier: Tier) -> (Jit, CraneliftModule) {
    let jit = Jit::builder().tier(tier).build().unwrap();
    let module = jit.cranelift_module().unwrap();
    (jit, module)
}

/// Declares the one function of `text`, and turns each `%name` in it into the module's name for that.
fn declare(module: &mut CraneliftModule, linkage: Linkage, text: &str) -> (FuncId, cranelift_codegen::Context) {
    let mut function = cranelift_reader::parse_functions(text).unwrap().remove(0);
    let id = module.declare_function(&function.name.to_string()[1..], linkage, &function.signature).unwrap();
    let text_of = |name: &ExternalName| name.display(None).to_string()[1..].to_owned();
    let user = |function: &mut ir::Function, namespace, index| {
        ExternalName::user(function.declare_imported_user_function(UserExternalName { namespace, index }))
    };
    for (reference, callee) in function.dfg.ext_funcs.clone() {
        let signature = &function.dfg.signatures[callee.signature];
        let callee = module.declare_function(&text_of(&callee.name), Linkage::Import, signature).unwrap();
        function.dfg.ext_funcs[reference].name = user(&mut function, 0, callee.as_u32());
    }
    for (reference, mut global) in function.global_values.clone() {
        let GlobalValueData::Symbol { name, .. } = &mut global else { continue };
        let Some(FuncOrDataId::Data(data)) = module.get_name(&text_of(name)) else { panic!("declare the data first") };
        *name = user(&mut function, 1, data.as_u32());
        function.global_values[reference] = global;
    }
    (id, cranelift_codegen::Context::for_function(function))
}

fn define(module: &mut CraneliftModule, linkage: Linkage, text: &str) -> FuncId {
    let (id, mut context) = declare(module, linkage, text);
    module.define_function(id, &mut context).unwrap();
    id
}

fn holding(bytes: &[u8]) -> DataDescription {
    let mut data = DataDescription::new();
    data.define(bytes.into());
    data
}

fn call(module: &mut CraneliftModule, id: FuncId, argument: i64) -> farjit::Result<i64> {
    module.finalize_definitions()?;
    module.function::<(i64,), i64>(id)?.call((argument,))
}

const DOUBLE: &str = "function %double(i64) -> i64 system_v { block0(v0: i64):\n v1 = iadd v0, v0\n return v1\n }";

/// Its blocks come before those that dominate them, and one cannot be reached.
const SUM_OF_DOUBLES: &str = "function %sum(i64) -> i64 system_v {
    fn0 = %double(i64) -> i64 system_v
block0(v0: i64):
    v1 = iconst.i64 0
    jump block2(v0, v1)
block3:
    return v5
block4:
    jump block3
block1:
    v7 = iconst.i64 1
    v8 = isub.i64 v2, v7
    jump block2(v8, v5)
block2(v2: i64, v3: i64):
    v4 = call fn0(v2)
    v5 = iadd v3, v4
    brif v2, block1, block3
}";

#[test]
fn a_hot_loop_gives_the_same_in_every_tier() {
    for tier in TIERS {
        let (_jit, mut module) = pair(tier);
        define(&mut module, Linkage::Local, DOUBLE);
        let sum = define(&mut module, Linkage::Export, SUM_OF_DOUBLES);
        assert_eq!(call(&mut module, sum, 20_000_000).unwrap(), 20_000_000 * 20_000_001, "{tier:?}");
    }
}

#[test]
fn local_names_last_across_batches_and_stay_in_their_module() {
    let (jit, mut first) = pair(Tier::Auto);
    let mut second = jit.cranelift_module().unwrap();
    define(&mut first, Linkage::Local, DOUBLE);
    first.finalize_definitions().unwrap();
    define(&mut second, Linkage::Local, &DOUBLE.replace("iadd", "imul"));
    let sums = [&mut first, &mut second].map(|module| {
        let sum = define(module, Linkage::Local, SUM_OF_DOUBLES);
        call(module, sum, 3).unwrap()
    });
    assert_eq!(sums, [12, 14]);
    assert!(matches!(jit.lookup("double"), Err(Error::NotFound(_))));
}

#[test]
fn a_missing_symbol_is_an_error_that_can_be_put_right() {
    let (jit, mut module) = pair(Tier::Auto);
    let sum = define(&mut module, Linkage::Export, SUM_OF_DOUBLES);
    assert!(module.finalize_definitions().unwrap_err().to_string().contains("`double`"));
    assert!(module.get_finalized_function(sum).unwrap_err().to_string().contains("`sum` is not finalized"));

    jit.add_ir("double.ll", "define i64 @double(i64 %x) {\n %y = shl i64 %x, 1\n ret i64 %y\n}").unwrap();
    assert_eq!(call(&mut module, sum, 4).unwrap(), 20);
    assert_eq!(jit.function::<(i64,), i64>("sum").unwrap().call((1,)).unwrap(), 2);
    assert!(module.function::<(f64,), i64>(sum).is_err());
}

#[test]
fn an_import_is_checked_against_a_host_function() {
    let (jit, mut module) = pair(Tier::Auto);
    let sum = define(&mut module, Linkage::Export, SUM_OF_DOUBLES);
    let wrong = jit.define_host("double", |x: f64| x * 2.0).unwrap();
    assert!(matches!(module.finalize_definitions(), Err(Error::Signature { .. })));
    jit.remove(&wrong).unwrap();
    jit.define_host("double", |x: u64| x * 2).unwrap();
    assert_eq!(call(&mut module, sum, 4).unwrap(), 20);
}

#[test]
fn data_points_at_functions_and_data() {
    for tier in TIERS {
        let (jit, mut module) = pair(tier);
        let double = define(&mut module, Linkage::Local, DOUBLE);
        let number = module.declare_anonymous_data(true, false).unwrap();
        module.define_data(number, &holding(&[0, 0, 0, 0, 0, 0, 0, 0, 21, 0, 0, 0, 0, 0, 0, 0])).unwrap();
        let (table, mut contents) =
            (module.declare_data("table", Linkage::Local, false, false).unwrap(), DataDescription::new());
        contents.define_zeroinit(16);
        let references =
            (module.declare_func_in_data(double, &mut contents), module.declare_data_in_data(number, &mut contents));
        contents.write_function_addr(0, references.0);
        contents.write_data_addr(8, references.1, 8);
        module.define_data(table, &contents).unwrap();
        let text = "function %apply(i64) -> i64 system_v {
            gv0 = symbol colocated %table
            sig0 = (i64) -> i64 system_v
            fn0 = colocated %double sig0
        block0(v0: i64):
            v1 = symbol_value.i64 gv0
            v2 = load.i64 user2 v1
            v3 = func_addr.i64 fn0
            v4 = icmp eq v2, v3
            trapz v4, user2
            v5 = load.i64 v1+8
            v6 = load.i64 v5
            v7 = call_indirect sig0, v2(v6)
            store v7, v5
            return v3
        }";
        let apply = define(&mut module, Linkage::Export, text);
        let address = call(&mut module, apply, 0).unwrap();
        assert_eq!(RemoteAddr(address as u64), module.get_finalized_function(double).unwrap());
        let ((at, size), mut bytes) = (module.get_finalized_data(number).unwrap(), [0; 16]);
        jit.read_bytes(at, &mut bytes).unwrap();
        assert_eq!((size, bytes[8]), (16, 42), "{tier:?}");
    }
}

#[test]
fn each_thread_has_its_own_thread_local() {
    for tier in TIERS {
        let (_jit, mut module) = pair(tier);
        let total = module.declare_data("total", Linkage::Local, true, true).unwrap();
        module.define_data(total, &holding(&100_i64.to_le_bytes())).unwrap();
        let text = "function %add(i64) -> i64 system_v {
            gv0 = symbol colocated tls %total
        block0(v0: i64):
            v1 = tls_value.i64 gv0
            v2 = load.i64 v1
            v3 = iadd v2, v0
            store v3, v1
            return v3
        }";
        let add = define(&mut module, Linkage::Export, text);
        assert_eq!(call(&mut module, add, 1).unwrap(), 101);
        let add = module.function::<(i64,), i64>(add).unwrap();
        assert_eq!(std::thread::scope(|scope| scope.spawn(|| add.call((5,))).join().unwrap()).unwrap(), 105);
        assert_eq!(add.call((1,)).unwrap(), 102, "{tier:?}");
    }
}

#[test]
fn an_exception_passes_through_one_function_and_is_caught_in_another() {
    let thrower = "@_ZTIl = external constant ptr
        declare ptr @__cxa_allocate_exception(i64)
        declare void @__cxa_throw(ptr, ptr, ptr)
        define i64 @double(i64 %x) {
          %thrown = call ptr @__cxa_allocate_exception(i64 8)
          store i64 %x, ptr %thrown
          call void @__cxa_throw(ptr %thrown, ptr @_ZTIl, ptr null)
          unreachable
        }";
    let catcher = "function %catch(i64) -> i64 system_v {
        sig0 = (i64) -> i64 system_v
        fn0 = %sum sig0
        fn1 = %__cxa_begin_catch sig0
        fn2 = %__cxa_end_catch() system_v
    block0(v0: i64):
        try_call fn0(v0), sig0, block1(ret0), [default: block2(exn0)]
    block1(v1: i64):
        return v1
    block2(v2: i64):
        v3 = call fn1(v2)
        v4 = load.i64 v3
        call fn2()
        v5 = imul v4, v0
        return v5
    }";
    for tier in TIERS {
        let (jit, mut module) = pair(tier);
        jit.add_ir("thrower.ll", thrower).unwrap();
        define(&mut module, Linkage::Local, SUM_OF_DOUBLES);
        let catch = define(&mut module, Linkage::Export, catcher);
        assert_eq!(call(&mut module, catch, 7).unwrap(), 49, "{tier:?}");
    }
}

#[test]
fn machine_code_is_linked() {
    let (_jit, mut module) = pair(Tier::Stress);
    define(&mut module, Linkage::Local, DOUBLE);
    let (sum, mut context) = declare(&mut module, Linkage::Export, SUM_OF_DOUBLES);
    let code = context.compile(module.isa(), &mut ControlPlane::default()).unwrap().buffer.clone();
    let relocs: Vec<_> = code.relocs().iter().map(|it| ModuleReloc::from_mach_reloc(it, &context.func, sum)).collect();
    assert!(module.define_function_bytes(sum, 16, &code.data()[..4], &relocs).is_err());
    module.define_function_bytes(sum, 16, code.data(), &relocs).unwrap();
    assert_eq!(call(&mut module, sum, 10).unwrap(), 110);
}

#[test]
fn mistakes_are_errors() {
    let (_jit, mut module) = pair(Tier::Auto);
    let (id, mut ill_typed) = declare(&mut module, Linkage::Export, &DOUBLE.replace("iadd v0, v0", "ireduce.i8 v0"));
    assert!(matches!(module.define_function(id, &mut ill_typed), Err(ModuleError::Compilation(_))));
    let (_, mut context) = declare(&mut module, Linkage::Export, DOUBLE);
    module.define_function(id, &mut context).unwrap();
    assert!(matches!(module.define_function(id, &mut context), Err(ModuleError::DuplicateDefinition(_))));
    assert!(matches!(module.define_function(FuncId::from_u32(1), &mut context), Err(ModuleError::Undeclared(_))));

    let data = module.declare_data("data", Linkage::Export, true, false).unwrap();
    assert!(module.declare_data("data", Linkage::Export, true, true).is_err());
    assert!(module.define_data(data, &DataDescription::new()).unwrap_err().to_string().contains("no contents"));
    assert_eq!(call(&mut module, id, 2).unwrap(), 4);
}

#[test]
fn a_freed_module_gives_up_its_names_and_its_handles() {
    let (jit, mut module) = pair(Tier::Auto);
    define(&mut module, Linkage::Export, DOUBLE);
    module.finalize_definitions().unwrap();
    let sum = define(&mut module, Linkage::Export, SUM_OF_DOUBLES);
    assert_eq!(call(&mut module, sum, 2).unwrap(), 6);
    let sum = module.function::<(i64,), i64>(sum).unwrap();
    module.free_memory().unwrap();
    assert!(matches!(sum.call((2,)), Err(Error::Stale)));
    assert!(matches!(jit.lookup("double"), Err(Error::NotFound(_))));
}

#[test]
fn the_toy_language_gives_the_right_answers_and_survives_a_crash() {
    let output = crate::examples::output_of("toy_language");
    let lines: Vec<_> = output.lines().collect();
    assert!(lines[0].starts_with("not yet: ") && lines[0].contains("`report`"), "{output}");
    let answers =
        ["fibonacci(30) = 832040", "a new record at 52527", "a new record at 77031", "longest_below(100000) = 350"];
    assert_eq!(lines[1..5], answers);
    assert!(lines[5].starts_with("divide(1, 0): the executor was killed by signal 8"), "{output}");
}
