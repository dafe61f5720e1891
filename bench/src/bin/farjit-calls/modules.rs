//! The `toy_language` example's front end, on farjit's `Module` and on `cranelift-jit`'s.

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module, default_libcall_names};
use farjit::{CraneliftModule, Error, Jit, Result};

use crate::{mean, parse, translate};

/// What the `Module` trait leaves to each JIT.
pub trait Host {
    type Module: Module;
    fn start() -> Result<Self>
    where
        Self: Sized;
    fn module(&self) -> Result<Self::Module>;
    /// Finalizes the module, calls one function, and frees it all.
    fn call_once(module: Self::Module, function: FuncId, argument: i64) -> Result<i64>;
}

impl Host for Jit {
    type Module = CraneliftModule;

    fn start() -> Result<Self> {
        Self::new()
    }

    fn module(&self) -> Result<CraneliftModule> {
        self.cranelift_module()
    }

    fn call_once(mut module: CraneliftModule, function: FuncId, argument: i64) -> Result<i64> {
        module.finalize_definitions()?;
        let result = module.function::<i64, i64>(function)?.call(argument)?;
        module.free_memory().map(|()| result)
    }
}

pub struct InProcess;

impl Host for InProcess {
    type Module = JITModule;

    fn start() -> Result<Self> {
        Ok(Self)
    }

    fn module(&self) -> Result<JITModule> {
        let builder = JITBuilder::with_flags(&[("opt_level", "speed")], default_libcall_names());
        builder.map(JITModule::new).map_err(Error::host)
    }

    #[expect(unsafe_code, reason = "that is how cranelift-jit is called")]
    fn call_once(mut module: JITModule, function: FuncId, argument: i64) -> Result<i64> {
        module.finalize_definitions().map_err(Error::host)?;
        // SAFETY: `run` names a function of one integer, which gives one, and nothing uses the code after that call.
        unsafe {
            let code =
                std::mem::transmute::<*const u8, extern "C" fn(i64) -> i64>(module.get_finalized_function(function));
            let result = code(argument);
            module.free_memory();
            Ok(result)
        }
    }
}

/// The mean time to define `source`, call its `main` and free it.
fn run<H: Host>(rounds: i32, source: &str, argument: i64, expected: i64) -> Result<f64> {
    let (host, program) = (H::start()?, parse::program(source).map_err(Error::host)?);
    mean(rounds, |_| {
        let mut module = host.module()?;
        let functions = translate::program(&mut module, &program).map_err(|error| Error::host(error.to_string()))?;
        H::call_once(module, functions["main"], argument).map(|result| assert_eq!(result, expected))
    })
}

pub fn one_function<H: Host>() -> Result<f64> {
    run::<H>(1000, "fn main(n) { n + 1 }", 41, 42)
}

/// Each function has a loop, and calls the one before it.
pub fn many_functions<H: Host>() -> Result<f64> {
    const COUNT: i64 = 5000;
    let function = |k| {
        format!(
            "fn f{k}(n) {{ i = 0; while i < 3 {{ n = if i % 2 {{ n + {k} }} else {{ n - 1 }}; i = i + 1 }}; f{}(n) }}\n",
            k - 1
        )
    };
    let source =
        format!("fn f0(n) {{ n }} {} fn main(n) {{ f{COUNT}(n) }}", String::from_iter((1..=COUNT).map(function)));
    run::<H>(2, &source, 0, (1..=COUNT).map(|k| k - 2).sum())
}

pub fn hot_function<H: Host>() -> Result<f64> {
    run::<H>(2, "fn main(n) { if n < 2 { n } else { main(n - 1) + main(n - 2) } }", 38, 39_088_169)
}
