//! Sandboxed plugins.

use farjit::{Error, Plugin, PluginError, Result};

use crate::mean;

fn load_adder() -> Result<Plugin> {
    let adder = "define i32 @next(i32 %x) {\n %y = add i32 %x, 1\n ret i32 %y\n}";
    Plugin::builder().load_bytes("adder.ll", adder).map_err(Error::host)
}

pub fn call() -> Result<f64> {
    let plugin = load_adder()?;
    let next = plugin.function::<i32, i32>("next").map_err(Error::host)?;
    mean(100_000, |i| next.call(i).map(|result| assert_eq!(result, i + 1)).map_err(Error::host))
}

/// An instance is ended in the background, so many rounds are timed to count that too.
pub fn fresh_instance() -> Result<f64> {
    let first = load_adder()?;
    let round = |i| -> Result<_, PluginError> { first.fresh()?.function::<i32, i32>("next")?.call(i) };
    mean(500, |i| round(i).map(|result| assert_eq!(result, i + 1)).map_err(Error::host))
}
