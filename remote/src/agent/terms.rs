//! The sandbox and limits that an agent forces on every controller.

use farjit_protocol::{Error, Limits, Result, Sandbox};

use crate::messages::Start;

/// What an agent insists on. The default is nothing.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// A controller may ask for a sandbox that grants less than this, and may set only the variables that it names.
    pub sandbox: Option<Sandbox>,
    /// A controller may ask for lower ones.
    pub limits: Limits,
}

impl Terms {
    pub(super) fn apply(&self, mut start: Start) -> Result<Start> {
        let (asked, most) = (start.limits, self.limits);
        start.limits = Limits {
            time: lower(asked.time, most.time),
            reply: lower(asked.reply, most.reply),
            memory: lower(asked.memory, most.memory),
            threads: lower(asked.threads, most.threads),
        };
        if let Some(forced) = &self.sandbox {
            let Sandbox { read, write, environment, libraries, denial: _ } =
                start.sandbox.get_or_insert_with(|| forced.clone());
            // Paths must match exactly: one beneath a granted folder could be a link that leads out of it.
            granted("reading", read.iter(), &[forced.read.as_slice(), &forced.write].concat())?;
            granted("writing", write.iter(), &forced.write)?;
            granted("the library", libraries.iter(), &forced.libraries)?;
            let variables = environment.iter().chain(start.environment.iter().map(|(name, _)| name));
            granted("the variable", variables, &forced.environment)?;
        }
        Ok(start)
    }
}

fn lower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

fn granted<'a, T: PartialEq + std::fmt::Debug + 'a>(
    what: &str,
    mut asked: impl Iterator<Item = &'a T>,
    grants: &[T],
) -> Result<()> {
    match asked.find(|item| !grants.contains(item)) {
        Some(item) => Err(Error::Link(format!("refused: the sandbox of that executor does not allow {what} {item:?}"))),
        None => Ok(()),
    }
}
