//! One call into a plugin's process, with the calls that it makes back to the host.

use std::sync::Arc;
use std::time::Instant;

use farjit_executor::Instance;
use farjit_protocol::{self as protocol, Arguments, FromLane, LaneId, RemoteAddr, Returned, Supervisor, ToLane};

use super::PluginError;
use crate::Result;

const PAGE_SIZE: u64 = 4096;

pub(super) type HostClosure = Box<dyn Fn(&Caller, Arguments) -> Result<Returned> + Send + Sync>;

pub(super) enum Process {
    /// While it is being initialised.
    Template(Arc<dyn Supervisor>),
    Instance(Arc<Instance>),
}

/// The instance that has called a host function. The addresses that it passes may be anything at all.
pub struct Caller {
    pub(super) process: Process,
    /// It cannot have more than this to read.
    pub(super) memory_limit: u64,
}

impl Caller {
    /// The same as its [`crate::Plugin::pid`], or `None` while the template is being initialised.
    pub fn pid(&self) -> Option<u32> {
        match &self.process {
            Process::Template(_) => None,
            Process::Instance(instance) => Some(instance.pid()),
        }
    }

    /// Copies `len` bytes out of its memory.
    pub fn read(&self, at: RemoteAddr, len: u64) -> Result<Vec<u8>> {
        if len > self.memory_limit {
            return Err(protocol::Error::BadAddress { at, size: len }.into());
        }
        let mut bytes = vec![0; len as usize];
        match &self.process {
            Process::Template(supervisor) => supervisor.read_memory(at, &mut bytes)?,
            Process::Instance(instance) => instance.read_memory(at, &mut bytes)?,
        }
        Ok(bytes)
    }

    /// Copies out the text that a zero byte ends. What is not UTF-8 becomes U+FFFD.
    pub fn read_string(&self, at: RemoteAddr) -> Result<String> {
        let mut text = Vec::new();
        while text.len() as u64 <= self.memory_limit {
            // The page after the text's last may not be there.
            let next = at.offset(text.len() as u64);
            let page = self.read(next, PAGE_SIZE - next.0 % PAGE_SIZE)?;
            let end = page.iter().position(|&byte| byte == 0);
            text.extend(&page[..end.unwrap_or(page.len())]);
            if end.is_some() {
                return Ok(String::from_utf8_lossy(&text).into_owned());
            }
        }
        Err(protocol::Error::BadAddress { at, size: text.len() as u64 }.into())
    }

    /// Copies `bytes` into memory that it can write.
    pub fn write(&self, at: RemoteAddr, bytes: &[u8]) -> Result<()> {
        Ok(match &self.process {
            Process::Template(supervisor) => supervisor.write_memory(at, bytes),
            Process::Instance(instance) => instance.write_memory(at, bytes),
        }?)
    }

    /// A host function cannot call the plugin again, so a plugin cannot make this recurse.
    pub(super) fn call(
        &self,
        hosts: &[HostClosure],
        function: RemoteAddr,
        arguments: Arguments,
        deadline: Option<Instant>,
    ) -> Result<Returned, PluginError> {
        let out_of_turn = || protocol::Error::Malformed("the plugin sent what no call gives".into()).into();
        let mut message = ToLane::Call(function, arguments);
        loop {
            let callback = match self.exchange(&message, deadline)? {
                FromLane::Returned(returned) => return Ok(returned),
                FromLane::Threw(exception) => return Err(exception.into()),
                FromLane::Callback(callback) => callback,
                _ => return Err(out_of_turn()),
            };
            // A plugin that always has its next callback ready never makes the wait time out.
            if deadline.is_some_and(|deadline| Instant::now() > deadline) {
                return Err(PluginError::TimedOut);
            }
            let host = hosts.get(callback.function as usize).ok_or_else(out_of_turn)?;
            message = ToLane::Return(host(self, callback.arguments)?);
        }
    }

    fn exchange(&self, message: &ToLane, deadline: Option<Instant>) -> protocol::Result<FromLane> {
        match &self.process {
            Process::Template(supervisor) => {
                supervisor.send_on(LaneId::MAIN, message, deadline)?;
                supervisor.receive_on(LaneId::MAIN, deadline)
            }
            Process::Instance(instance) => instance.exchange(message, deadline),
        }
    }
}
