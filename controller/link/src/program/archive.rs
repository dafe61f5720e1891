//! Static libraries, whose members join the program only when they define a name that it lacks.

use std::collections::hash_map::Entry;

use object::read::archive::ArchiveFile;
use rustc_hash::FxHashMap;

use super::{BitcodeMember, Namespace, Program, Scope, Source};
use crate::error::shown;
use crate::{Error, Result, elf};

const BITCODE_MAGICS: [&[u8]; 2] = [b"BC\xc0\xde", b"\xde\xc0\x17\x0b"];

pub(super) struct Member {
    file: String,
    namespace: Namespace,
    bytes: elf::Bytes,
}

impl Program {
    /// Adds the index of an archive. [`Self::pull_members`] adds what is needed of it.
    pub fn add_archive(&mut self, file: &str, source: Source, namespace: Namespace) -> Result<()> {
        let data = (*source).as_ref();
        let malformed = |error: object::Error| Error::malformed(file, error);
        let archive = ArchiveFile::parse(data).map_err(malformed)?;
        if archive.is_thin() {
            return Err(Error::unsupported(file, "a thin archive; give its members, or build it without `ar T`"));
        }
        let Some(index) = archive.symbols().map_err(malformed)? else {
            return match archive.members().next() {
                None => Ok(()),
                Some(_) => Err(Error::unsupported(file, "an archive with no symbol index; run ranlib on it")),
            };
        };
        let mut by_offset = FxHashMap::default();
        for entry in index {
            let entry = entry.map_err(malformed)?;
            let member = match by_offset.entry(entry.offset().0) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    let member = archive.member(entry.offset()).map_err(malformed)?;
                    let length = member.data(data).map_err(malformed)?.len();
                    let start = member.file_range().0 as usize;
                    self.members.push(Some(Member {
                        file: format!("{file}({})", shown(&member.name()[..member.name().len().min(255)])),
                        namespace,
                        bytes: elf::Bytes { source: source.clone(), range: start..start + length },
                    }));
                    *new.insert(self.members.len() as u32 - 1)
                }
            };
            let id = self.names.hold(entry.name());
            let name = &mut self.names[id];
            name.member.get_or_insert(member);
            if name.required {
                self.wanted.push_back(id);
            }
        }
        Ok(())
    }

    /// Has [`Self::pull_members`] add the member that defines `name`, and says whether there is one to add.
    pub fn request(&mut self, name: &[u8]) -> bool {
        let offered = self.names.find(name).filter(|&id| {
            let name = &self.names[id];
            name.definition.is_none() && name.member.is_some_and(|index| self.members[index as usize].is_some())
        });
        self.wanted.extend(offered);
        offered.is_some()
    }

    /// Adds archive members until none is needed, or the next is bitcode. Add that as a module, and call this again.
    pub fn pull_members(&mut self) -> Result<Option<BitcodeMember>> {
        while let Some(id) = self.wanted.pop_front() {
            let name = &self.names[id];
            let needed = name.member.filter(|_| name.definition.is_none());
            let Some(Member { file, namespace, bytes }) = needed.and_then(|index| self.members[index as usize].take())
            else {
                continue;
            };
            if BITCODE_MAGICS.iter().any(|magic| bytes.get().starts_with(magic)) {
                return Ok(Some(BitcodeMember { file, namespace, bytes: bytes.get().to_vec() }));
            }
            self.add_object_in(&file, bytes, Scope::Namespace(namespace))?;
        }
        Ok(None)
    }
}
