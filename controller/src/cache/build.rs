//! Which build of the compiler is running.

use std::fs::File;
use std::io;
use std::sync::OnceLock;

use object::elf::{ELF_NOTE_GNU, FileHeader64, NT_GNU_BUILD_ID};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{NativeEndian, ReadCache};

/// The hash that the linker took of this executable. Nothing less covers every crate and compiler flag.
pub fn id() -> Option<&'static [u8]> {
    static ID: OnceLock<Option<Vec<u8>>> = OnceLock::new();
    ID.get_or_init(|| read().inspect_err(|error| tracing::warn!(%error, "the cache is off")).ok()).as_deref()
}

fn read() -> io::Result<Vec<u8>> {
    let id = find(&ReadCache::new(File::open("/proc/self/exe")?)).map_err(io::Error::other)?;
    id.ok_or_else(|| io::Error::other("this executable has no build id; link it with --build-id"))
}

fn find(file: &ReadCache<File>) -> object::Result<Option<Vec<u8>>> {
    let endian = NativeEndian::default();
    for segment in FileHeader64::<NativeEndian>::parse(file)?.program_headers(endian, file)? {
        for note in segment.notes(endian, file)?.into_iter().flatten() {
            let note = note?;
            if note.name() == ELF_NOTE_GNU && note.n_type(endian) == NT_GNU_BUILD_ID {
                return Ok(Some(note.desc().into()));
            }
        }
    }
    Ok(None)
}
