//! The threads of a process, as `/proc` lists them. A process is its id, or `self`.

use std::fmt::Display;
use std::path::PathBuf;
use std::{fs, io};

/// The kernel's flag for a thread that has begun to end.
const PF_EXITING: u32 = 4;

/// The folder of each.
pub(crate) fn of(process: impl Display) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(format!("/proc/{process}/task"))?.map(|entry| Ok(entry?.path())).collect()
}

/// Leaves out those that are ending: one that has been joined is still listed for a moment.
pub(crate) fn count_living(process: impl Display) -> io::Result<u64> {
    let flags = |thread: PathBuf| {
        // A thread's name may be any bytes at all.
        let stat = fs::read(thread.join("stat")).ok()?;
        let after_name = stat.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(after_name).ok()?.split_whitespace().nth(6)?.parse::<u32>().ok()
    };
    Ok(of(process)?.into_iter().filter_map(flags).filter(|flags| flags & PF_EXITING == 0).count() as u64)
}
