//! A bound on what is built from a few bits, such as a very wide integer or a name that many globals share.

use crate::{Error, Result, limits};

pub struct Allowance(u64);

impl Allowance {
    /// What even the smallest file may expand to.
    const BASE_BYTES: u64 = 64 << 20;
    /// An array of 64-bit zeros, the most that a writer packs, grows about elevenfold.
    const GROWTH: u64 = 16;

    pub fn for_file(bytes: &[u8]) -> Self {
        Self((Self::BASE_BYTES + Self::GROWTH * bytes.len() as u64).min(limits::INITIALIZER_BYTES))
    }

    #[inline]
    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        let exceeded = || Error::limit("the bitcode's constants, names or attributes take too much memory");
        self.0 = self.0.checked_sub(bytes).ok_or_else(exceeded)?;
        Ok(())
    }
}
