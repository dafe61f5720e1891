//! ELF files: reading relocatable objects and the symbols of shared libraries, and writing small shared libraries.

mod library;
mod read;
mod shared;

pub(crate) use self::library::{Export, ThreadLocals, library};
pub(crate) use self::read::{Bytes, InputSection, Object, Relocation, read};
pub use self::shared::SharedLibrary;
