//! Why a plugin did not load, or a call to it did not return.

use farjit_protocol::{Breach, Exception, ExitStatus, SystemCall};

use crate::Error;

/// Why a plugin did not load, or a call to it did not return. Every error from a call but [`Self::Threw`] ends the
/// instance; [`crate::Plugin::fresh`] makes another.
#[derive(Clone, Debug, thiserror::Error)]
pub enum PluginError {
    /// It died by this signal.
    #[error("the plugin crashed with signal {0}")]
    Crashed(i32),
    /// It called `exit` with this status.
    #[error("the plugin exited with status {0}")]
    Exited(u8),
    /// It took longer than [`crate::PluginLimits::call_time`].
    #[error("the plugin ran out of time")]
    TimedOut,
    /// [`crate::Plugin::cancel`] ended it.
    #[error("the plugin was cancelled")]
    Cancelled,
    /// It went over [`crate::PluginLimits::memory`], or a buffer would have.
    #[error("the plugin went over its memory limit")]
    MemoryLimit,
    /// It went over [`crate::PluginLimits::threads`].
    #[error("the plugin went over its limit on threads")]
    ThreadLimit,
    /// It went over [`crate::PluginLimits::output`].
    #[error("the plugin went over its limit on output")]
    OutputLimit,
    /// It made a system call that the sandbox forbids.
    #[error("the plugin made the forbidden system call {0}")]
    Forbidden(SystemCall),
    /// A C++ exception left the function. The instance lives on.
    #[error("the plugin threw {}", what.as_ref().unwrap_or(type_name).escape_debug())]
    Threw {
        /// Mangled, as `type_info::name` gives it.
        type_name: String,
        /// Present for a `std::exception`.
        what: Option<String>,
    },
    /// It cannot be compiled or linked, has no such export, gave a bad address, or broke the protocol; or a host
    /// function gave this error.
    #[error(transparent)]
    Failed(Error),
}

impl From<Error> for PluginError {
    fn from(error: Error) -> Self {
        match error {
            Error::Executor(error) => error.into(),
            other => Self::Failed(other),
        }
    }
}

impl From<farjit_protocol::Error> for PluginError {
    fn from(error: farjit_protocol::Error) -> Self {
        use farjit_protocol::Error::{Ended, TimedOut};
        match error {
            Ended(ExitStatus::Exited(status)) => Self::Exited(status),
            Ended(ExitStatus::Signalled(signal)) => Self::Crashed(signal),
            Ended(ExitStatus::Stopped(Breach::Time)) | TimedOut => Self::TimedOut,
            Ended(ExitStatus::Stopped(Breach::Memory)) => Self::MemoryLimit,
            Ended(ExitStatus::Stopped(Breach::Threads)) => Self::ThreadLimit,
            Ended(ExitStatus::Stopped(Breach::Output)) => Self::OutputLimit,
            Ended(ExitStatus::Stopped(Breach::SystemCall(call))) => Self::Forbidden(call),
            other => Self::Failed(Error::Executor(other)),
        }
    }
}

impl From<Exception> for PluginError {
    fn from(exception: Exception) -> Self {
        match exception {
            Exception::Cpp { type_name, what } => Self::Threw { type_name, what },
            Exception::Host => farjit_protocol::Error::Malformed("no host function has thrown".into()).into(),
        }
    }
}
