//! What can go wrong in a link.

/// Why a [`crate::Host`] could not do as asked.
pub type HostError = Box<dyn std::error::Error + Send + Sync>;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why something cannot be linked or removed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// An object or archive is damaged.
    #[error("{file}: malformed: {what}")]
    Malformed {
        /// The object or archive.
        file: String,
        /// The damage.
        what: String,
    },
    /// It uses what the linker does not have.
    #[error("{file}: not supported: {what}")]
    Unsupported {
        /// The module, object or archive.
        file: String,
        /// The construct.
        what: String,
    },
    /// A name has two strong definitions.
    #[error("duplicate symbol `{symbol}`: both {first} and {second} define it")]
    Duplicate {
        /// The name.
        symbol: String,
        /// The file of the earlier definition.
        first: String,
        /// The file of the later one.
        second: String,
    },
    /// A replacement meets an ordinary definition.
    #[error("{second} cannot replace `{symbol}`: {first} did not add it as replaceable")]
    NotReplaceable {
        /// The name.
        symbol: String,
        /// The file of the earlier definition.
        first: String,
        /// The file of the later one.
        second: String,
    },
    /// A mock comes after the code that it is for.
    #[error("cannot override `{0}`: loaded code is bound to it; override it earlier, or add it as replaceable")]
    TooLate(String),
    /// A replaceable function has no definition left.
    #[error("`{0}` was called, but every definition of it has been removed")]
    Removed(String),
    /// A loaded module needs the one that is to go.
    #[error("cannot remove {file}: {user} refers to it; remove that first, or both at once")]
    InUse {
        /// The module that is to go.
        file: String,
        /// The module that needs it.
        user: String,
    },
    /// Nothing defines a name that is needed.
    #[error("{file}: undefined symbol `{symbol}`, needed by `{user}`; add the file or library that defines it")]
    Missing {
        /// The file that has the reference.
        file: String,
        /// The name.
        symbol: String,
        /// The definition that has the reference.
        user: String,
    },
    /// The code assumes something of an address that does not hold in this process.
    #[error("{file}: `{user}` cannot reach `{symbol}`: {why}; recompile it with -fPIC")]
    Unreachable {
        /// The file that has the reference.
        file: String,
        /// What it refers to.
        symbol: String,
        /// The definition that has the reference.
        user: String,
        /// What does not hold.
        why: &'static str,
    },
    /// A chosen address cannot be used.
    #[error("cannot place {file}: {what}")]
    Misplaced {
        /// The module or object.
        file: String,
        /// What is wrong with the address.
        what: String,
    },
    /// One of the executor's arenas is used up.
    #[error("the program is too large: the executor has no more room for {0}")]
    Full(&'static str),
    /// The executor has broken the protocol.
    #[error("the executor's reply does not match the request")]
    BadReply,
    /// The linker's host could not do as asked.
    #[error(transparent)]
    Host(std::sync::Arc<dyn std::error::Error + Send + Sync>),
}

impl From<HostError> for Error {
    fn from(error: HostError) -> Self {
        Self::Host(error.into())
    }
}

impl Error {
    #[cold]
    pub(crate) fn malformed(file: &str, what: impl ToString) -> Self {
        Self::Malformed { file: file.into(), what: what.to_string() }
    }

    #[cold]
    pub(crate) fn unsupported(file: &str, what: impl ToString) -> Self {
        Self::Unsupported { file: file.into(), what: what.to_string() }
    }
}

/// A name as an error shows it.
pub(crate) fn shown(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}
