//! A process that the guard watches.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

use farjit_protocol::{Breach, ExitStatus};

use super::usage;
use crate::supervisor::child::Child;

pub(in crate::supervisor) struct Ward {
    pub(in crate::supervisor) child: Child,
    /// Its code, and what it shares with the controller.
    files: Vec<Arc<File>>,
    breach: OnceLock<Breach>,
}

impl Ward {
    pub(super) fn new(child: Child, files: Vec<Arc<File>>) -> Self {
        Self { child, files, breach: OnceLock::new() }
    }

    pub(super) fn stop(&self, breach: Breach) {
        _ = self.breach.set(breach);
        _ = self.child.signal(libc::SIGKILL);
    }

    pub(super) fn explain(&self, status: ExitStatus) -> ExitStatus {
        match (status, self.breach.get()) {
            (ExitStatus::Signalled(libc::SIGKILL), Some(&breach)) => ExitStatus::Stopped(breach),
            _ => status,
        }
    }

    /// The pages of its files count even where it has not mapped them, or has unmapped them again.
    pub(super) fn memory(&self) -> u64 {
        let in_files = self.files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.blocks() * 512).sum();
        let memory = usage::memory(self.child.pid);
        memory.private + memory.shared.max(in_files)
    }
}
