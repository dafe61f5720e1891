//! Compiling the snippets, and calling what they define.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use farjit::Jit;

pub fn snippet(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/incremental/snippets").join(name)
}

/// What clang makes of a snippet.
pub fn clang(name: &str, flags: &[&str]) -> Vec<u8> {
    let clang = env::var("CLANG").unwrap_or_else(|_| "clang-22".into());
    let folder = tempfile::tempdir().unwrap();
    let product = folder.path().join("product");
    let output = Command::new(&clang).args(flags).arg("-o").arg(&product).arg(snippet(name)).output();
    let output = output.unwrap_or_else(|error| panic!("cannot run {clang}: {error}"));
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    fs::read(product).unwrap()
}

/// Builds a snippet as a shared library in `folder`.
pub fn library(name: &str, folder: &Path) -> PathBuf {
    let path = folder.join("library.so");
    fs::write(&path, clang(name, &["-shared", "-fPIC"])).unwrap();
    path
}

#[track_caller]
pub fn call(jit: &Jit, name: &str) -> i32 {
    jit.function::<(), i32>(name)
        .and_then(|function| function.call(()))
        .unwrap_or_else(|error| panic!("{name}: {error}"))
}

/// The processes, zombies included, that any thread of `parent` has started.
pub fn children(parent: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).unwrap().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().map(|pid| pid.parse().unwrap()).collect()
}

pub fn rounds() -> i32 {
    env::var("FARJIT_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap())
}
