//! Copies to and from an executor's private memory. The kernel checks the addresses, and honours their protection.

use std::io::{IoSlice, IoSliceMut};

use farjit_protocol::{Error, RemoteAddr, Result};
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;

/// Gives [`Error::Disconnected`] if the process has ended.
pub(super) fn read(pid: Pid, at: RemoteAddr, into: &mut [u8]) -> Result<()> {
    copy(at, into.len(), |done, rest| process_vm_readv(pid, &mut [IoSliceMut::new(&mut into[done..])], &[rest]))
}

/// Gives [`Error::Disconnected`] if the process has ended.
pub(super) fn write(pid: Pid, at: RemoteAddr, bytes: &[u8]) -> Result<()> {
    copy(at, bytes.len(), |done, rest| process_vm_writev(pid, &[IoSlice::new(&bytes[done..])], &[rest]))
}

/// One call stops short at a bad page, and also after 2 GiB.
fn copy(at: RemoteAddr, size: usize, mut step: impl FnMut(usize, RemoteIoVec) -> nix::Result<usize>) -> Result<()> {
    let mut done = 0;
    while done < size {
        match step(done, RemoteIoVec { base: at.offset(done as u64).0 as usize, len: size - done }) {
            Ok(0) | Err(Errno::EFAULT) => return Err(Error::BadAddress { at, size: size as u64 }),
            Ok(copied) => done += copied,
            Err(Errno::ESRCH) => return Err(Error::Disconnected),
            Err(cause) => return Err(Error::system("reach the executor's memory")(cause)),
        }
    }
    Ok(())
}
