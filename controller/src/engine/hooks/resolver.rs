//! Lets a client supply the names that no module defines.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use farjit_protocol::RemoteAddr;
use rustc_hash::FxHashSet;

use crate::engine::Engine;
use crate::{Jit, Result};

/// The executor's own helpers, which nothing else can stand in for.
const HELPERS: &str = "farjit.";

type Resolve = dyn Fn(&Jit, &str) -> Result<Option<RemoteAddr>> + Send + Sync;

pub(super) struct Resolver {
    resolve: Arc<Resolve>,
    /// The names that it is being asked for. It may look things up meanwhile, which must not ask for them again.
    pending: FxHashSet<String>,
}

impl Jit {
    /// Has `resolver` asked for each function or variable that no module or archive defines, before the executor's
    /// libraries are. That includes the C functions which compiled code may call unasked, such as `memcpy`.
    ///
    /// It gives an address, or `None` to leave the name to the libraries, or to a module that it has just added. An
    /// error fails whatever needed the name. An answer stands for as long as any module refers to the name, so set the
    /// resolver before the first module is finalized.
    ///
    /// ```
    /// let jit = farjit::Jit::new()?;
    /// jit.set_resolver(|jit, name| {
    ///     if let Some(number) = name.strip_prefix("constant_") {
    ///         jit.add_ir(name, format!("@{name} = constant i32 {number}"))?;
    ///     }
    ///     Ok(None)
    /// });
    /// assert!(jit.lookup("constant_7").is_ok());
    /// # Ok::<(), farjit::Error>(())
    /// ```
    pub fn set_resolver(&self, resolver: impl Fn(&Jit, &str) -> Result<Option<RemoteAddr>> + Send + Sync + 'static) {
        let resolver = Resolver { resolve: Arc::new(resolver), pending: FxHashSet::default() };
        let _old = self.engine.registered().resolver.replace(resolver);
    }
}

impl Engine {
    /// Offers the resolver every name that the executor is about to be asked for. The caller has a turn.
    pub(crate) fn consult_resolver(self: &Arc<Self>) -> Result<()> {
        let mut offered = FxHashSet::default();
        while self.registered().resolver.is_some() {
            let mut state = self.state();
            self.pull_members(&mut state)?;
            let names = state.linker.program().unasked().filter_map(|name| str::from_utf8(name).ok());
            let names: Vec<_> = names.map(str::to_owned).filter(|name| offered.insert(name.clone())).collect();
            drop(state);
            if names.is_empty() {
                break;
            }
            for name in names {
                // What the resolver did for one name may have settled others.
                if self.state().linker.program().is_unasked(name.as_bytes())
                    && let Some(address) = self.resolve(&name)?
                {
                    self.state().linker.program_mut().supply(name.as_bytes(), address);
                }
            }
        }
        Ok(())
    }

    /// The resolver's answer for one name. The caller has a turn.
    pub(crate) fn resolve(self: &Arc<Self>, name: &str) -> Result<Option<RemoteAddr>> {
        let claim =
            |resolver: &mut Resolver| resolver.pending.insert(name.into()).then(|| Arc::clone(&resolver.resolve));
        let claimed = self.registered().resolver.as_mut().filter(|_| !name.starts_with(HELPERS)).and_then(claim);
        let Some(resolve) = claimed else { return Ok(None) };
        let answer = panic::catch_unwind(AssertUnwindSafe(|| resolve(&Jit::view(self), name)));
        self.registered().resolver.iter_mut().for_each(|resolver| _ = resolver.pending.remove(name));
        answer.unwrap_or_else(|panic| panic::resume_unwind(panic))
    }
}
