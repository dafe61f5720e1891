//! Builds the programs of `programs.toml` in every form that the runners need.
//!
//! A program is `NAME.bc` and `NAME.ll` (-O2), `NAME.O0.bc`, `NAME.o`, `NAME.native`, `NAME.libs` (its shared
//! libraries, one a line), and the native output in `NAME.short.out` and `NAME.long.out`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Deserialize;

use crate::{Result, list, read};

const BENCH: &str = env!("CARGO_MANIFEST_DIR");

pub struct Program {
    pub name: String,
    pub libraries: Vec<String>,
    folder: PathBuf,
}

impl Program {
    pub fn open(folder: &Path, name: &str) -> Result<Self> {
        let mut program = Self { name: name.into(), libraries: Vec::new(), folder: folder.into() };
        program.libraries = read(&program.file("libs"))?.lines().map(String::from).collect();
        Ok(program)
    }

    /// A program that prints the same for both jobs has only the short one.
    pub fn has_job(&self, work: &str) -> Result<bool> {
        Ok(work == "short" || read(&self.file("short.out"))? != read(&self.file("long.out"))?)
    }

    pub fn file(&self, extension: &str) -> PathBuf {
        self.folder.join(format!("{}.{extension}", self.name))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    driver: String,
    #[serde(default)]
    sources: Vec<String>,
    #[serde(default)]
    flags: Vec<String>,
}

pub fn recipes() -> Result<BTreeMap<String, Recipe>> {
    Ok(toml::from_str(&read(&Path::new(BENCH).join("programs.toml"))?)?)
}

/// The names of the programs that are built in `folder`.
pub fn programs_in(folder: &Path) -> Result<Vec<String>> {
    let files = list(folder)?;
    let names = files.iter().filter_map(|file| Some(file.file_name()?.to_str()?.strip_suffix(".native")?.into()));
    let names: Vec<_> = names.collect();
    if names.is_empty() { Err(format!("{} holds no built programs", folder.display()).into()) } else { Ok(names) }
}

/// Builds those of the programs that `folder` lacks, or has from older sources.
pub fn build(folder: &Path, names: &[String], llvm: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    for (name, recipe) in recipes()?.into_iter().filter(|(name, _)| names.contains(name)) {
        let mut program = Program { name, libraries: Vec::new(), folder: folder.into() };
        let driver = Path::new(BENCH).join("programs").join(&recipe.driver);
        let inputs = ["programs.toml", "programs/work.h", "sources/Cargo.lock"].map(|file| Path::new(BENCH).join(file));
        let modified = |path: &PathBuf| fs::metadata(path).and_then(|metadata| metadata.modified()).ok();
        if modified(&program.file("long.out")) > inputs.iter().chain([&driver]).filter_map(modified).max() {
            continue;
        }
        eprintln!("building {}", program.name);
        program.libraries = match driver.extension().and_then(|extension| extension.to_str()) {
            Some("rs") => vec![compile_rust(&program, &driver)?],
            language => {
                compile_c(&program, &driver, &recipe, llvm)?;
                let runtime = (language == Some("cpp")).then_some("libstdc++.so.6");
                ["libm.so.6"].into_iter().chain(runtime).map(String::from).collect()
            }
        };
        derive_other_forms(&program, llvm)?;
    }
    Ok(())
}

/// Runs a tool, and returns what it prints.
pub fn run(command: &mut Command) -> Result<String> {
    let output =
        command.stderr(Stdio::inherit()).output().map_err(|error| format!("cannot run {command:?}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{command:?} ended with {}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// The files that a pattern with at most one `*`, at the start of its file name, stands for.
fn glob(pattern: &str) -> Result<Vec<PathBuf>> {
    let Some((folder, ending)) = pattern.split_once("/*") else { return Ok(vec![pattern.into()]) };
    Ok(list(Path::new(folder))?.into_iter().filter(|path| path.to_string_lossy().ends_with(ending)).collect())
}

/// The folder of each crate that `sources` pins, which Cargo downloads.
fn crate_folders() -> Result<Vec<(String, PathBuf)>> {
    #[derive(Deserialize)]
    struct Metadata {
        packages: Vec<Package>,
    }
    #[derive(Deserialize)]
    struct Package {
        name: String,
        manifest_path: PathBuf,
    }
    let sources = Path::new(BENCH).join("sources");
    let json = run(Command::new("cargo").args(["metadata", "--locked", "--format-version=1"]).current_dir(sources))?;
    let packages = serde_json::from_str::<Metadata>(&json)?.packages.into_iter();
    Ok(packages.map(|package| (package.name, package.manifest_path.with_file_name(""))).collect())
}

/// Returns the path of Rust's standard library.
fn compile_rust(program: &Program, driver: &Path) -> Result<String> {
    for (level, form) in [("-Copt-level=0", "O0.bc"), ("-O", "bc")] {
        let flags = ["--edition=2021", "-Cprefer-dynamic", "-Ccodegen-units=1", "--emit=llvm-bc", level, "-o"];
        run(Command::new("rustc").args(flags).arg(program.file(form)).arg(driver))?;
    }
    let folder = run(Command::new("rustc").arg("--print=target-libdir"))?;
    let is_std = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("libstd-"));
    let library = glob(&format!("{}/*.so", folder.trim_end()))?.into_iter().find(is_std);
    Ok(library.ok_or("this Rust toolchain has no shared libstd")?.display().to_string())
}

fn compile_c(program: &Program, driver: &Path, recipe: &Recipe, llvm: &Path) -> Result<()> {
    let crates = crate_folders()?;
    let expand = |text: &String| {
        crates
            .iter()
            .fold(text.clone(), |text, (name, folder)| text.replace(&format!("{{{name}}}"), &folder.to_string_lossy()))
    };
    let mut sources = vec![driver.to_path_buf()];
    for pattern in &recipe.sources {
        sources.extend(glob(&expand(pattern))?);
    }
    for (level, form) in [(&["-O2"][..], "bc"), (&["-O0", "-Xclang", "-disable-O0-optnone"], "O0.bc")] {
        let scratch = tempfile::tempdir()?;
        let mut clang = Command::new(llvm.join("clang"));
        clang.args(level).args(["-w", "-fPIC", "-c", "-emit-llvm"]).args(recipe.flags.iter().map(expand));
        run(clang.args(&sources).current_dir(&scratch))?;
        run(Command::new(llvm.join("llvm-link")).args(list(scratch.path())?).arg("-o").arg(program.file(form)))?;
    }
    Ok(())
}

/// Every runner gets the same optimised IR, the native build included.
fn derive_other_forms(program: &Program, llvm: &Path) -> Result<()> {
    let convert = |tool: &str, from: &str, to: &str| {
        let mut command = Command::new(llvm.join(tool));
        command.arg(program.file(from)).arg("-o").arg(program.file(to));
        command
    };
    run(&mut convert("llvm-dis", "bc", "ll"))?;
    run(convert("llc", "bc", "o").args(["-O2", "-relocation-model=pic", "-filetype=obj"]))?;
    let mut link = convert("clang", "o", "native");
    for library in &program.libraries {
        match library.rsplit_once('/') {
            Some((folder, _)) => link.args([library, "-Xlinker", "-rpath", "-Xlinker", folder]),
            None => link.arg(format!("-l:{library}")),
        };
    }
    run(&mut link)?;
    fs::write(program.file("libs"), program.libraries.join("\n") + "\n")?;
    for work in ["short", "long"] {
        let output = run(Command::new(program.file("native")).env("WORK", work))?;
        fs::write(program.file(&format!("{work}.out")), output)?;
    }
    Ok(())
}
