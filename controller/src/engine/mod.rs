//! The controller while its program runs.
//!
//! The thread that started the program waits for the executor's events and compiles what they demand. Background
//! threads speculate and optimise. All of them share one lock, which they hold to link but never to compile.

mod background;
mod events;
mod functions;
mod guesses;
mod linking;
mod optimise;
mod restore;
mod start;
mod tiering;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};

use farjit_executor::allowed_cpus;
use farjit_link::{Linker, SymbolRef, UnitId};
use farjit_protocol::{CpuFeatures, Supervisor, TrampolineId, Writes};
use rustc_hash::{FxHashMap, FxHashSet};

use self::background::Background;
use self::functions::Record;
use self::linking::Assembled;
use self::restore::History;
use self::tiering::Tiers;
use crate::cache::Session;
use crate::compile::Pipeline;
use crate::load::{Loader, Modules};
use crate::stats::Count;
use crate::threads::Elsewhere;
use crate::{Error, Options, Result, Stats};

type ErrorHandler = Box<dyn Fn(&Error) + Send + Sync>;

pub struct Engine {
    pub stats: Stats,
    executor: Arc<dyn Supervisor>,
    options: Options,
    features: CpuFeatures,
    modules: Modules,
    /// How many threads may run beside the one that waits for events.
    spare_threads: usize,
    /// Whether that thread is handling an event, and so keeps others waiting.
    server_is_busy: AtomicBool,
    /// The CPUs for the background threads.
    elsewhere: Elsewhere,
    /// Set before the program starts, if there is a cache.
    cache: OnceLock<Session>,
    /// Units from this one on are inline assembly, numbered in the order in which it was met.
    first_late_unit: UnitId,
    assembled: Mutex<Assembled>,
    on_error: ErrorHandler,
    state: Mutex<State>,
    /// Signalled when there is work for a background thread, or none ever will be again.
    work_arrived: Condvar,
    /// Signalled, if `State::waiting` is not zero, when a function's compile ends.
    compile_ended: Condvar,
}

struct State {
    linker: Linker,
    /// Empty between uses, and kept for its buffers.
    writes: Writes,
    functions: FxHashMap<SymbolRef, Record>,
    /// How many threads wait for another's compile.
    waiting: usize,
    /// The trampolines that lead to the error handler.
    failed: FxHashSet<TrampolineId>,
    background: Background,
    tiers: Tiers,
    history: History,
}

impl Engine {
    pub fn new(
        executor: Arc<dyn Supervisor>,
        options: Options,
        features: CpuFeatures,
        Loader { program, modules }: Loader,
        stats: Stats,
        on_error: ErrorHandler,
    ) -> Result<Arc<Self>> {
        stats.add(Count::Defined, modules.functions().count());
        let first_late_unit = program.next_unit();
        let state = Mutex::new(State {
            linker: Linker::new(program, executor.handshake()?),
            writes: Writes::default(),
            functions: FxHashMap::default(),
            waiting: 0,
            failed: FxHashSet::default(),
            background: Background::default(),
            tiers: Tiers::default(),
            history: History::default(),
        });
        let spare_threads = options.background_threads.unwrap_or_else(|| allowed_cpus() - 1);
        let (cache, assembled, work_arrived, compile_ended) = Default::default();
        Ok(Arc::new(Self {
            stats,
            executor,
            options,
            features,
            modules,
            spare_threads,
            server_is_busy: AtomicBool::new(false),
            elsewhere: Elsewhere::from_here(),
            cache,
            first_late_unit,
            assembled,
            on_error,
            state,
            work_arrived,
            compile_ended,
        }))
    }

    /// A panic under the lock has already been made one function's error, so the others go on.
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn pipeline(&self) -> Pipeline<'_> {
        Pipeline::new(self.features, &self.stats)
    }
}
