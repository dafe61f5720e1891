//! The passes that every added module goes through.

use std::sync::Arc;

use crate::{Module, Result, verify};

/// A change to a module, made once, before anything of it is compiled. Any such closure is one.
///
/// It may change and add globals. To change functions without decoding those that never run, it leaves a closure
/// with [`Module::rewrite_bodies`].
pub trait Pass: Send + Sync {
    /// Changes `module`. An error refuses it.
    fn run(&self, module: &mut Module) -> Result<()>;
}

impl<F: Fn(&mut Module) -> Result<()> + Send + Sync> Pass for F {
    fn run(&self, module: &mut Module) -> Result<()> {
        self(module)
    }
}

/// Passes, in the order in which they run.
///
/// ```
/// use std::sync::Arc;
/// use farjit_ir::passes::Passes;
/// use farjit_ir::{BinaryOp, Module, Op, print};
///
/// let passes = Passes::default().verified().with_body_pass("subtract", |_, body, _| {
///     for inst in &mut body.insts {
///         if let Op::Binary { op: op @ BinaryOp::Add, .. } = &mut inst.op {
///             *op = BinaryOp::Sub;
///         }
///     }
///     Ok(true)
/// });
/// let mut module = Module::read("f.ll", Arc::new("define i32 @f(i32 %x) { %y = add i32 %x, 1  ret i32 %y }"))?;
/// passes.run(&mut module)?;
/// assert!(print::module(&module)?.contains("sub i32"));
/// # Ok::<(), farjit_ir::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Passes {
    passes: Vec<Arc<dyn Pass>>,
    verify: bool,
}

impl Passes {
    /// Adds a pass at the end.
    pub fn with(mut self, pass: impl Pass + 'static) -> Self {
        self.passes.push(Arc::new(pass));
        self
    }

    /// Adds a pass that only calls [`Module::rewrite_bodies`].
    pub fn with_body_pass(
        self,
        name: &'static str,
        rewrite: impl Fn(&Module, &mut crate::Body, &crate::Cfg) -> Result<bool> + Send + Sync + 'static,
    ) -> Self {
        let rewrite = Arc::new(rewrite);
        self.with(move |module: &mut Module| {
            let rewrite = Arc::clone(&rewrite);
            module.rewrite_bodies(name, move |module, body, cfg| rewrite(module, body, cfg));
            Ok(())
        })
    }

    /// Has the verifier check the globals after each pass, and each body after each rewrite that changes it.
    pub fn verified(self) -> Self {
        Self { verify: true, ..self }
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.passes.is_empty()
    }

    /// Runs them all. After an error the module is of no use.
    pub fn run(&self, module: &mut Module) -> Result<()> {
        module.edits.verify_rewrites |= self.verify;
        for pass in &self.passes {
            pass.run(module).map_err(|error| error.in_file(module.file_name()))?;
            if self.verify {
                verify::edited_globals(module)?;
            }
        }
        Ok(())
    }
}
