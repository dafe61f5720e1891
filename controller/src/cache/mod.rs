//! Compiled code that is kept between runs. `docs/cache.md` describes it.
//!
//! A *program* entry holds all the code that earlier runs of the same inputs used. A *function* entry holds one
//! function's optimised code, for any program that has that function.

mod build;
mod folder;
mod function;

use std::hash::{Hash, Hasher};

use farjit_link::SymbolRef;

use self::folder::EntryKind;
pub use self::folder::{Cache, Usage};
pub use self::function::Sources;
use crate::Input;
use crate::compile::Code;
use crate::load::{Kind, Target};

type Key = blake3::Hash;

/// The functions of a program, in the order of their first calls.
pub type Saved = Vec<(SymbolRef, Code)>;

/// The cache, as one run sees it.
pub struct Session {
    cache: Cache,
    /// Stands for all that any code depends on besides its source: the compiler, the tier and the CPU.
    compiler: Key,
    program: Key,
}

/// The work of finding what the cache has for a program. There is none without a cache, or with nothing to compile.
pub fn search<'a>(
    inputs: &'a [Input],
    entry: &'a str,
    target: Target<'a>,
) -> Option<impl FnOnce() -> Option<(Session, Saved)> + 'a> {
    let cache = target.options.cache.as_ref().filter(|_| inputs.iter().any(|input| input.kind() == Kind::Ir))?;
    Some(move || {
        let contents: Vec<_> = inputs.iter().map(|input| (input.namespace.0, blake3::hash(input.bytes()))).collect();
        let build = build::id().inspect_err(|error| tracing::warn!(%error, "the cache is off")).ok()?;
        let compiler = key_of((build, target.options.tier as u8, target.features().ok()?));
        // The entry decides which members of archives join, and so how units are numbered.
        let program = key_of((compiler, contents, entry, target.options.partition as u8));
        let saved = cache.load(EntryKind::Program, program).unwrap_or_default();
        Some((Session { cache: cache.clone(), compiler, program }, saved))
    })
}

impl Session {
    pub fn save(&self, functions: &[(SymbolRef, &Code)]) {
        self.cache.store(EntryKind::Program, self.program, &functions);
    }
}

fn key_of(value: impl Hash) -> Key {
    let mut hasher = KeyHasher::default();
    value.hash(&mut hasher);
    hasher.key()
}

/// Gathers what `Hash` writes, since BLAKE3 is slow a few bytes at a time.
#[derive(Default)]
struct KeyHasher(Vec<u8>);

impl KeyHasher {
    fn key(&self) -> Key {
        blake3::hash(&self.0)
    }
}

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.key().as_bytes().first_chunk().copied().map_or(0, u64::from_le_bytes)
    }
}
