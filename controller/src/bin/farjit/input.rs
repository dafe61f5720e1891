//! Reads a file that the command line names.

use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use farjit::{Error, Input, Namespace, Options, Result, Source};

use crate::mapping;

/// Source files are compiled at `level`.
pub fn read(path: &Path, namespace: Namespace, level: u8, options: &Options) -> Result<Input> {
    let name = if path == "-" { "<stdin>".into() } else { path.display().to_string() };
    let source = if path == "-" {
        let mut bytes = Vec::new();
        io::stdin().read_to_end(&mut bytes).map(|_| Arc::new(bytes) as Source)
    } else if let Some(bitcode) = farjit::compile_source(path, level, options)? {
        Ok(Arc::new(bitcode) as Source)
    } else {
        mapping::read(path)
    };
    let source = source.map_err(|error| Error::io(&format!("read {name}"), error))?;
    Ok(Input { name, source, namespace })
}
