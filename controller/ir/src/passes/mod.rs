//! Rewrites of one body.

use crate::{Body, Cfg, Module};

/// Turns the allocas whose addresses do not escape into values. The control-flow graph stays as it is.
pub fn promote_allocas(_module: &Module, _body: &mut Body, _cfg: &Cfg) {}
