//! The executor's shared libraries, and the symbols that the program takes from them.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use farjit_codegen::runtime;
use farjit_link::Program;
use farjit_protocol::{self as protocol, Reply, Request, Supervisor};

use crate::load::Target;
use crate::stats::Count;
use crate::{Error, Result, Stats, tools};

/// The libraries that never ask for a program's symbols, except to let it replace their own.
const SELF_CONTAINED: [&str; 8] =
    ["libc.so", "libm.so", "libdl.so", "libpthread.so", "libgcc_s.so", "libatomic.so", "libstdc++.so", "libstd-"];

/// A program that calls one of these may have its own symbols looked up.
const LOADER_FUNCTIONS: [&[u8]; 4] = [b"dlopen", b"dlmopen", b"dlsym", b"dlvsym"];

pub struct Libraries {
    requested: Vec<PathBuf>,
    /// Those that did not load, perhaps for want of the program's symbols. They get one more try.
    pub postponed: Vec<Request>,
}

impl Libraries {
    pub fn start_loading(paths: &[PathBuf], executor: &dyn Supervisor) -> Result<Self> {
        if !paths.is_empty() {
            executor.send(paths.iter().map(|path| load(path)).collect())?;
        }
        Ok(Self { requested: paths.into(), postponed: Vec::new() })
    }

    /// Binds what `program` leaves undefined.
    pub fn supply(&mut self, program: &mut Program, target: Target<'_>, stats: &Stats) -> Result<()> {
        if !self.requested.is_empty() && is_refused(target.executor.receive())? {
            for path in &self.requested {
                if is_refused(ask(target.executor, vec![load(path)], stats))? {
                    self.postponed.push(load(path));
                }
            }
        }
        import(program, target, stats)
    }

    /// Whether anything in the executor might look for the program's symbols by name.
    pub fn may_want_exports(&self, program: &Program) -> bool {
        let is_self_contained = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().as_bytes();
            SELF_CONTAINED.iter().any(|known| name.starts_with(known.as_bytes()))
        };
        !self.requested.iter().all(is_self_contained) || LOADER_FUNCTIONS.iter().any(|name| program.imports(name))
    }
}

/// Binds what `program` leaves undefined, with Rust's standard library if it needs that.
pub fn import(program: &mut Program, target: Target<'_>, stats: &Stats) -> Result<()> {
    let may_need_rust = target.options.library_symbols && !target.options.untrusted && program.unasked().any(is_rust);
    bind_imports(program, target, stats)?;
    if may_need_rust && program.unfound().any(is_rust) {
        load_rust_library(target.executor, stats)?;
        program.look_again();
        bind_imports(program, target, stats)?;
    }
    Ok(())
}

/// Another machine is sent the library, unless it has it in the same place.
fn load_rust_library(executor: &dyn Supervisor, stats: &Stats) -> Result<()> {
    let path = tools::rust_library()?;
    match ask(executor, vec![load(&path)], stats) {
        Err(protocol::Error::Refused(_)) if executor.is_remote() => {
            let image = std::fs::read(&path).map_err(|error| Error::io(&format!("read {}", path.display()), error))?;
            ask(executor, vec![Request::LoadImage(image)], stats)?
        }
        replies => replies?,
    };
    Ok(())
}

/// Looks up, in one batch, every name that is still unbound.
pub fn bind_imports(program: &mut Program, target: Target<'_>, stats: &Stats) -> Result<()> {
    let mut requests = program.look_ups();
    if requests.is_empty() {
        return Ok(());
    }
    if !target.options.library_symbols {
        requests.iter_mut().for_each(keep_only_runtime_names);
    }
    Ok(program.bind_imports(&ask(target.executor, requests, stats)?)?)
}

/// Whether the next look-up asks for more than what the compilers and the linker call unasked.
pub fn has_own_imports(program: &Program) -> bool {
    let is_ours = |name: &[u8]| {
        name.starts_with(b"__cxa_at")
            || name == b"__register_atfork"
            || runtime::NAMES.iter().any(|it| it.as_bytes() == name)
    };
    let is_own = |request: &Request| matches!(request, Request::LookUp(names) if !names.iter().all(|name| is_ours(name.to_bytes())));
    program.look_ups().iter().any(is_own)
}

/// One round trip of set-up.
pub fn ask(executor: &dyn Supervisor, requests: Vec<Request>, stats: &Stats) -> protocol::Result<Vec<Reply>> {
    stats.add(Count::SetUpTrips, 1);
    executor.ask(requests)
}

/// Blanks the other names, which keeps their places in the reply.
fn keep_only_runtime_names(request: &mut Request) {
    if let Request::LookUp(names) | Request::LookUpThreadLocals(names) = request {
        let kept = names.iter().map(|name| name.to_str().ok().filter(|name| runtime::NAMES.contains(name)));
        *names = kept.map(Option::unwrap_or_default).collect();
    }
}

pub fn load(path: &Path) -> Request {
    Request::LoadLibrary(path.as_os_str().as_bytes().into())
}

fn is_refused(replies: protocol::Result<Vec<Reply>>) -> Result<bool> {
    match replies {
        Ok(_) => Ok(false),
        Err(protocol::Error::Refused(_)) => Ok(true),
        Err(error) => Err(error.into()),
    }
}

/// Knows both of rustc's manglings: `_R` and a tag, or C++'s form ending in a hash.
fn is_rust(name: &[u8]) -> bool {
    const HASH: usize = "17h0123456789abcdefE".len();
    let has_hash = name.last_chunk::<HASH>().is_some_and(|end| end.starts_with(b"17h") && end.ends_with(b"E"));
    name.starts_with(b"_RN") || name == b"rust_eh_personality" || (name.starts_with(b"_ZN") && has_hash)
}
