//! Lays the program out in the executor, and starts it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use farjit_link::{Loaded, SymbolRef};
use farjit_protocol::{Program, Request};

use super::Engine;
use crate::libraries::{self, Libraries};
use crate::load::Target;
use crate::stats::Phase;
use crate::{Partition, Result};

impl Engine {
    pub fn start(self: &Arc<Self>, entry: SymbolRef, libraries: &Libraries) -> Result<()> {
        let requests = self.stats.time(Phase::SetUp, || self.prepare(entry, libraries))?;
        if self.options.partition == Partition::Program {
            self.compile_all(self.modules.functions().collect());
        }
        self.executor.send(requests)?;
        // Its call is certain, so this need not wait for it.
        self.enter(&mut self.pipeline(), entry);
        self.executor.receive()?;
        Ok(())
    }

    /// Gives the last requests of set-up.
    fn prepare(self: &Arc<Self>, entry: SymbolRef, libraries: &Libraries) -> Result<Vec<Request>> {
        let loaded = self.link(&mut self.state(), |linker, host, writes| linker.load(host, writes))?;
        let mut requests = Vec::new();
        if libraries.may_want_exports(self.state().linker.program()) {
            let image = self.link(&mut self.state(), |linker, host, writes| linker.export_library(host, writes))?;
            requests.push(Request::LoadImage(image));
        }
        if !libraries.postponed.is_empty() {
            self.ask_and_serve([std::mem::take(&mut requests), libraries.postponed.clone()].concat())?;
            let target = Target { executor: &*self.executor, options: &self.options };
            libraries::bind_imports(self.state().linker.program_mut(), target, &self.stats)?;
        }
        requests.push(Request::Start(self.describe(entry, loaded)?));
        Ok(requests)
    }

    /// For requests that run a library's constructors, which may call the program.
    fn ask_and_serve(self: &Arc<Self>, requests: Vec<Request>) -> Result<()> {
        let answered = AtomicBool::new(false);
        thread::scope(|scope| {
            let asker = scope.spawn(|| {
                let replies = libraries::ask(&*self.executor, requests, &self.stats);
                answered.store(true, Ordering::Release);
                self.executor.wake();
                replies
            });
            self.serve_while(|| !answered.load(Ordering::Acquire));
            asker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(())
        })
    }

    fn describe(&self, entry: SymbolRef, Loaded { ifuncs, constructors, destructors }: Loaded) -> Result<Program> {
        let main_returns_void = self.modules.function(entry).is_some_and(|main| main.returns_void());
        self.link(&mut self.state(), |linker, host, writes| {
            let main = linker.address(entry, host, writes)?;
            let mut program =
                Program { interposed: Vec::new(), ifuncs, constructors, main, main_returns_void, destructors };
            for symbol in linker.program().exports().filter(|&symbol| symbol != entry).collect::<Vec<_>>() {
                // Thread-locals have no one address, and what is broken stops only those who need it.
                if let Ok(address) = linker.address(symbol, host, writes) {
                    program.interpose(linker.program().name(symbol), address);
                }
            }
            Ok(program)
        })
    }
}
