//! Checkpoints: going back to an earlier state of the executor, even after it has crashed.

use std::sync::Arc;

use farjit_protocol::{Arguments, CheckpointId, Request};

use super::Engine;
use super::garbage::Pin;
use crate::{Error, Jit, ModuleHandle, Result};

/// A frozen copy of an executor, from [`Jit::checkpoint`]. Dropping it ends that process.
pub struct Checkpoint {
    engine: Arc<Engine>,
    id: CheckpointId,
    /// The copy's memory may hold any address that was in use when it was made.
    _pin: Pin<Arc<Engine>>,
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        self.engine.journal.discard(&*self.engine.executor, self.id);
    }
}

impl Jit {
    /// Keeps the executor's state, by forking it: its heap, globals, thread-locals and table of descriptors.
    ///
    /// No call may be in flight. A fork has one thread, so this gives [`crate::ExecutorError::Busy`] if the executor
    /// has another.
    ///
    /// ```
    /// let jit = farjit::Jit::new()?;
    /// jit.add_ir("risky.ll", "
    ///     @count = global i32 1
    ///     define i32 @get() { %count = load i32, ptr @count  ret i32 %count }
    ///     define void @crash() { store i32 2, ptr @count  store volatile i32 0, ptr null  ret void }")?;
    /// let checkpoint = jit.checkpoint()?;
    /// assert!(jit.function::<(), ()>("crash")?.call(()).is_err());
    /// jit.rollback(&checkpoint)?;
    /// assert_eq!(jit.function::<(), i32>("get")?.call(())?, 1);
    /// # Ok::<(), farjit::Error>(())
    /// ```
    pub fn checkpoint(&self) -> Result<Checkpoint> {
        let engine = &self.engine;
        let _turn = engine.turns.take();
        let pin = engine.pin_owned();
        let id = engine.with_idle_executor(|| Ok(engine.journal.checkpoint(&*engine.executor)?))?;
        Ok(Checkpoint { engine: Arc::clone(engine), id, _pin: pin })
    }

    /// Puts the executor back as it was at a checkpoint, which can be used again. Calls in flight fail.
    ///
    /// Modules that were added since are removed, with no destructors, unless an older one has come to need them. Any
    /// that stay, and were constructed since, are constructed again. It fails, and changes nothing, if a library has
    /// been loaded since or an older module removed.
    pub fn rollback(&self, checkpoint: &Checkpoint) -> Result<()> {
        let engine = &self.engine;
        if !Arc::ptr_eq(engine, &checkpoint.engine) {
            return Err(Error::Stale);
        }
        let _turn = engine.turns.take();
        engine.journal.check(&*engine.executor, checkpoint.id)?;
        // What has been printed stays printed. This fails only if the executor has ended.
        _ = engine.executor.ask(vec![Request::Flush]);
        let since = engine.replacing_executor(|| Ok(engine.journal.roll_back(&*engine.executor, checkpoint.id)?))?;
        engine.discard_where_possible(since.added);
        let mut survivors = since.constructors.into_iter().filter(|(module, _)| module.liveness.check().is_ok());
        survivors.try_for_each(|(_, constructor)| engine.call(constructor, Arguments::default()).map(drop))
    }
}

impl Engine {
    fn discard_where_possible(self: &Arc<Self>, mut modules: Vec<ModuleHandle>) {
        modules.retain(|module| module.liveness.check().is_ok());
        if self.discard(&modules).is_ok() {
            return;
        }
        // A module seldom needs a later one, so one round nearly always does it.
        modules.reverse();
        while modules.extract_if(.., |module| self.discard(std::slice::from_ref(module)).is_ok()).count() > 0 {}
    }
}
