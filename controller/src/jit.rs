//! The controller of one executor: adding modules to it, and finding what they define.

use std::path::Path;
use std::sync::Arc;

use farjit_ir::Module;
use farjit_ir::passes::incremental::Origin;
use farjit_link::Namespace;

use crate::engine::Engine;
use crate::load::{Kind, Parsed};
use crate::{Builder, Error, Input, ModuleHandle, Result, Stats, Symbol, TargetInfo};

/// A JIT whose code runs in another process, the executor. Any number of threads may use it at once.
///
/// Dropping it kills the executor.
pub struct Jit {
    pub(crate) engine: Arc<Engine>,
    /// False in the view that the engine lends to a client's callback.
    is_owner: bool,
}

impl Jit {
    /// Starts an executor on this machine, with the default options.
    pub fn new() -> Result<Self> {
        Self::builder().build()
    }

    /// Starts to choose the options and the executor.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn owning(engine: Arc<Engine>) -> Self {
        Self { engine, is_owner: true }
    }

    /// What the engine lends to a client's code.
    pub(crate) fn view(engine: &Arc<Engine>) -> Self {
        Self { engine: Arc::clone(engine), is_owner: false }
    }

    /// Adds LLVM IR, as text or bitcode. `name` is how errors refer to it.
    ///
    /// This only indexes it. It is loaded when something refers to it, and its functions are compiled later still.
    pub fn add_ir(&self, name: &str, ir: impl Into<Vec<u8>>) -> Result<ModuleHandle> {
        self.add(Input::new(name, ir))
    }

    /// Adds IR that has been read, and perhaps changed.
    pub fn add_module(&self, module: Module) -> Result<ModuleHandle> {
        self.add_parsed(self.prepare(module, Namespace::MAIN, Origin::Snippet)?)
    }

    /// Adds an ELF relocatable object.
    pub fn add_object(&self, name: &str, object: impl Into<Vec<u8>>) -> Result<ModuleHandle> {
        self.add(Input::new(name, object))
    }

    /// Adds IR or an object, as its contents show.
    pub fn add(&self, input: Input) -> Result<ModuleHandle> {
        self.add_parsed(self.read(input)?)
    }

    pub(crate) fn read(&self, input: Input) -> Result<Parsed> {
        if input.kind() == Kind::Archive {
            return Err(Error::Misuse(format!("{} is an archive; add it with `add_archive`", input.name)));
        }
        if self.engine.options.incremental && input.kind() == Kind::Ir {
            return self.prepare(self.read_ir(&input.name, input.source)?, input.namespace, Origin::Snippet);
        }
        Parsed::read(input, &self.engine.options)
    }

    /// Adds a file of IR or an object. C, C++ and Rust source goes through the installed compiler first.
    pub fn add_file(&self, path: impl AsRef<Path>) -> Result<ModuleHandle> {
        self.add(Input::from_file(path.as_ref(), &self.engine.options)?)
    }

    pub(crate) fn add_parsed(&self, parsed: Parsed) -> Result<ModuleHandle> {
        let _turn = self.engine.turns.take();
        let unit = self.engine.add(parsed)?.expect("only an archive is no unit");
        self.engine.welcome(unit)
    }

    /// Adds a static library. Each member joins when it defines a name that is needed or looked up, and then stays.
    pub fn add_archive(&self, name: &str, archive: impl Into<Vec<u8>>) -> Result<()> {
        let _turn = self.engine.turns.take();
        self.engine.add_archive(Input::new(name, archive))
    }

    /// Has the executor open a shared library, by name or by a path on its own machine. It stays open.
    pub fn add_library(&self, library: impl AsRef<Path>) -> Result<()> {
        let _turn = self.engine.turns.take();
        self.engine.add_library(library.as_ref())
    }

    /// Finds a function or variable in the modules, then the archives, then the executor's libraries.
    ///
    /// Its module is finalized, with all that it refers to. A function is compiled, so that a fault in it shows here.
    pub fn lookup(&self, name: &str) -> Result<Symbol> {
        self.engine.look_up(name, None)
    }

    /// The same for one module's own definition of a name, even an internal one.
    pub fn lookup_in(&self, module: &ModuleHandle, name: &str) -> Result<Symbol> {
        self.engine.look_up(name, Some(module))
    }

    /// The executor's kind of machine, with the page size that chosen addresses must be multiples of.
    pub fn target(&self) -> Result<&TargetInfo> {
        Ok(&self.engine.executor.handshake()?.target)
    }

    /// What has been compiled so far, and how long each step took.
    pub fn stats(&self) -> &Stats {
        &self.engine.stats
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        if self.is_owner {
            self.engine.before_end();
            self.engine.stop_calls();
            self.engine.stop_background();
            self.engine.save();
            // Either fails only if the executor has been lost already.
            let _ = self.engine.executor.signal(libc::SIGKILL).and_then(|()| self.engine.executor.wait());
            self.engine.after_end();
        }
    }
}
