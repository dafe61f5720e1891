//! Why a program, or one function of it, cannot run.

use std::io;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Ir(#[from] farjit_ir::Error),
    #[error(transparent)]
    Link(#[from] farjit_link::Error),
    #[error(transparent)]
    Executor(#[from] farjit_protocol::Error),
    #[error("{file}: it is built for {triple}, and the executor is {target}; compile it for that")]
    ForeignTarget { file: String, triple: String, target: String },
    #[error("there is no function `{0}` to start at")]
    NoEntry(String),
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: Arc<io::Error> },
}

impl Error {
    /// `action` says what failed, such as `read x.ll`.
    pub fn io(action: &str, cause: io::Error) -> Self {
        Self::Io { action: action.into(), cause: Arc::new(cause) }
    }
}
