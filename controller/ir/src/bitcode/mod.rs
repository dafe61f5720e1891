//! The bitcode reader.

use crate::{Declarations, Decoder, Error, Result, Source};

pub(crate) fn index(_source: Source) -> Result<(Declarations, Box<dyn Decoder>)> {
    Err(Error::unsupported("IR bitcode"))
}

pub(crate) fn is_bitcode(bytes: &[u8]) -> bool {
    bytes.starts_with(b"BC\xC0\xDE") || bytes.starts_with(b"\xDE\xC0\x17\x0B")
}
