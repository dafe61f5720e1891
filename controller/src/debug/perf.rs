//! Names code for `perf report`, in the map file that it looks for.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use farjit_link::UnitId;
use farjit_protocol::{RemoteAddr, Request};

use super::names::demangle;
use crate::engine::Engine;
use crate::{Error, Result};

impl Engine {
    /// Does nothing unless the options ask for it. No code may have been linked or run yet.
    pub fn admit_profiler(&self) -> Result<()> {
        if !self.options.debugging.perf {
            return Ok(());
        }
        let path = format!("/tmp/perf-{}.map", self.local_process("perf")?);
        // It may be left from a process that had the same id. A new file cannot be a link that someone else has laid.
        _ = fs::remove_file(&path);
        let created = File::options().append(true).create_new(true).mode(0o600).open(&path);
        _ = self.notes.perf_map.set(created.map_err(|error| Error::io(&format!("create {path}"), error))?);
        Ok(self.executor.ask(vec![Request::AdmitProfiler]).map(drop)?)
    }

    /// Names the functions of the loaded objects that are new.
    pub fn name_objects_for_profiler(&self, is_new: impl Fn(UnitId) -> bool) {
        if let Some(map) = self.notes.perf_map.get() {
            self.for_each_object(|object| {
                let image = is_new(object.unit).then(|| object.image()).flatten();
                image.iter().flat_map(|image| image.functions()).for_each(|(at, size, name)| add(map, at, size, &name));
            });
        }
    }

    /// The executor's process id, for a tool that works only on this machine.
    pub(super) fn local_process(&self, tool: &str) -> Result<u32> {
        let handshake = self.executor.handshake()?;
        if self.executor.is_remote() || handshake.sandboxed {
            return Err(Error::Misuse(format!("{tool} needs an executor on this machine and outside any sandbox")));
        }
        Ok(handshake.pid)
    }
}

pub fn add(mut map: &File, start: RemoteAddr, size: u64, symbol: &str) {
    _ = map.write_all(format!("{:x} {size:x} {}\n", start.0, demangle(symbol)).as_bytes());
}
