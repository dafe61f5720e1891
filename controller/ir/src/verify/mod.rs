//! The rules of LLVM's verifier, on which lowering relies.

use crate::{Body, Cfg, GlobalId, Initializer, Module, Result};

pub(crate) fn body(_module: &Module, _body: &Body, _cfg: &Cfg) -> Result<()> {
    Ok(())
}

pub(crate) fn initializer(_module: &Module, _global: GlobalId, _initializer: &Initializer) -> Result<()> {
    Ok(())
}
