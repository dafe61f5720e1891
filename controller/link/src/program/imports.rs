//! The names that no unit defines, which the executor looks up in its libraries.

use farjit_protocol::{RemoteAddr, Reply, Request};

use super::Program;
use super::names::{Name, NameId};
use super::unit::Usage;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) enum Import {
    Address(RemoteAddr),
    /// An index into [`Program::thread_local_blocks`].
    ThreadLocal(u32),
}

impl Program {
    /// Whether some unit refers to a name that none defines.
    pub fn imports(&self, name: &[u8]) -> bool {
        self.names.find(name).is_some_and(|id| self.names[id].referenced && self.names[id].definition.is_none())
    }

    /// The names that are needed, and that neither a unit nor a look-up has supplied.
    pub fn unfound(&self) -> impl Iterator<Item = &[u8]> {
        self.unbound().filter(|(_, name)| name.required).map(|(_, name)| self.names.text(name.text))
    }

    /// The requests that look up every name not yet found. Add nothing until their replies are bound.
    pub fn look_ups(&self) -> Vec<Request> {
        let names = |thread_local| -> farjit_protocol::Names {
            self.to_look_up(thread_local).map(|id| self.names.text(self.names[id].text)).collect()
        };
        let addresses = Some(names(false)).filter(|names| !names.is_empty()).map(Request::LookUp);
        let thread_locals = Some(names(true)).filter(|names| !names.is_empty()).map(Request::LookUpThreadLocals);
        addresses.into_iter().chain(thread_locals).collect()
    }

    /// Takes the replies to [`Self::look_ups`], and passes over those to other requests.
    pub fn bind_imports(&mut self, replies: &[Reply]) -> Result<()> {
        for reply in replies {
            match reply {
                Reply::Addresses(found) => self.bind_each(false, found, |_, address| Import::Address(address))?,
                Reply::ThreadLocals(found) => self.bind_each(true, found, |program, block| {
                    program.thread_local_blocks.push(block);
                    Import::ThreadLocal(program.thread_local_blocks.len() as u32 - 1)
                })?,
                _ => {}
            }
        }
        Ok(())
    }

    fn bind_each<T: Copy>(
        &mut self,
        thread_local: bool,
        found: &[Option<T>],
        import: impl Fn(&mut Self, T) -> Import,
    ) -> Result<()> {
        let asked: Vec<_> = self.to_look_up(thread_local).collect();
        if asked.len() != found.len() {
            return Err(Error::BadReply);
        }
        for (id, found) in asked.into_iter().zip(found) {
            self.names[id].import = found.map(|found| import(self, found));
        }
        Ok(())
    }

    fn to_look_up(&self, thread_local: bool) -> impl Iterator<Item = NameId> {
        self.unbound().filter(move |(_, name)| (name.usage == Usage::ThreadLocal) == thread_local).map(|(id, _)| id)
    }

    fn unbound(&self) -> impl Iterator<Item = (NameId, &Name)> {
        self.names.iter().filter(|(_, name)| name.referenced && name.definition.is_none() && name.import.is_none())
    }
}
