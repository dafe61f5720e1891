//! Reading the files that drive the tests.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use farjit_ir::{Body, Cfg, GlobalKind, Module, Result};

/// The path and text of each file in a folder under `tests`.
pub fn files(folder: &str) -> Vec<(PathBuf, String)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(folder);
    let mut paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert!(!paths.is_empty());
    paths.into_iter().map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

pub fn read(text: impl AsRef<[u8]>) -> Result<Module> {
    Module::read("test.ll", Arc::new(text.as_ref().to_vec()))
}

/// Decodes everything, and gives the first error.
pub fn decode(text: impl AsRef<[u8]>) -> Result<Module> {
    let module = read(text)?;
    let results = module.global_ids().filter(|&id| module[id].defined).map(|id| match module[id].kind {
        GlobalKind::Function { .. } => module.body(id).map(|_| drop(module.locations(id))),
        _ => module.initializer(id).map(drop),
    });
    results.collect::<Vec<_>>().into_iter().collect::<Result<()>>()?;
    Ok(module)
}

/// The module in `text`, and its function `@f`.
pub fn function_f(text: &str) -> (Module, Body, Cfg) {
    let decoded = read(text).and_then(|module| {
        let (body, cfg) = module.body(module.global_ids().find(|&id| module.name(id) == b"f").unwrap())?;
        Ok((module, body, cfg))
    });
    decoded.unwrap_or_else(|error| panic!("{error}\n{text}"))
}

/// The cases in a folder's files, each as what follows `directive` on its first line, and its text. What comes before
/// a file's first case is added to the end of each.
pub fn cases(folder: &str, directive: &str) -> Vec<(String, String)> {
    let mut cases = Vec::new();
    for (_, text) in files(folder) {
        let mut parts = text.split(directive);
        let shared = parts.next().unwrap();
        let parts = parts.map(|case| case.split_once('\n').unwrap());
        cases.extend(parts.map(|(expected, case)| (expected.trim().to_string(), format!("{case}{shared}"))));
    }
    assert!(!cases.is_empty());
    cases
}
