//! The text reader.

use crate::{Declarations, Decoder, Error, Result, Source};

pub(crate) fn index(_source: Source) -> Result<(Declarations, Box<dyn Decoder>)> {
    Err(Error::unsupported("IR text"))
}
