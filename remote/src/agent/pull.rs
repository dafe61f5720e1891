//! The agent's part in a pull: it starts its own executor, and has a server compile for that.

use std::borrow::Cow;
use std::ffi::OsString;

use farjit_executor::{Launch, LocalSupervisor};
use farjit_protocol::{Ending, Error, ExitStatus, MAX_FRAME, Result};

use super::{Agent, out_of_place};
use crate::messages::{FromAgent, Job, ModuleId, PIECE, ToAgent};
use crate::{Link, channel};

/// Runs `modules`, each a name and its contents, on this machine, with the server at the other end of `link` compiling.
/// Only hashes are sent until the server asks for more. `report` gets what the server has to tell the user.
///
/// If the link goes first, the executor is killed. To kill its descendants too, see [`crate::with_orphans`].
pub fn pull(
    link: Link,
    launch: Launch,
    modules: &[(String, Vec<u8>)],
    libraries: Vec<OsString>,
    entry: String,
    report: impl Fn(&str),
) -> Result<ExitStatus> {
    // First, since it may block signals for the threads to come.
    let executor = LocalSupervisor::spawn(launch)?;
    let describe = |(name, bytes): &(String, Vec<u8>)| ModuleId {
        name: name.clone(),
        size: bytes.len() as u64,
        hash: blake3::hash(bytes).into(),
    };
    let job = Job { modules: modules.iter().map(describe).collect(), libraries, entry };
    let (sender, mut receiver) = channel::open(link, MAX_FRAME)?;
    sender.send(&FromAgent::Job(job));

    let agent = Agent::new(executor, sender);
    agent.watch(|agent, ending| {
        if needs_no_more(ending) {
            drop(agent.answering.write());
            agent.sender.hang_up();
        }
    })?;
    let mut is_released = false;
    let error = agent.obey(&mut receiver, |message| {
        match message {
            ToAgent::Report(text) => report(&text),
            ToAgent::Release => is_released = true,
            ToAgent::Upload(indices) => {
                for index in indices {
                    for piece in modules.get(index).ok_or_else(out_of_place)?.1.chunks(PIECE) {
                        agent.sender.send(&FromAgent::Upload(Cow::Borrowed(piece.into())));
                    }
                }
            }
            _ => return Err(out_of_place()),
        }
        Ok(())
    });
    match agent.ending.get() {
        Some(ending) if is_released || needs_no_more(ending) => ending.clone().map(|ending| ending.status),
        _ => {
            agent.kill();
            agent.sender.flush();
            Err(if error == Error::Disconnected {
                Error::Link("the connection to the server was lost".into())
            } else {
                error
            })
        }
    }
}

/// Otherwise the server has yet to provide for the descendants, or may know why the program died.
fn needs_no_more(ending: &Result<Ending>) -> bool {
    matches!(ending, Ok(Ending { status: ExitStatus::Exited(_), has_descendants: false }))
}
