//! The executor's mappings. None is ever both writable and executable.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

use farjit_protocol::{Error, Protection, Region, RemoteAddr, Result};
use libc::{
    MAP_ANONYMOUS, MAP_FAILED, MAP_FIXED, MAP_FIXED_NOREPLACE, MAP_NORESERVE, MAP_PRIVATE, MAP_SHARED, PROT_EXEC,
    PROT_READ, PROT_WRITE,
};

use crate::layout::{self, PAGE_SIZE, Part};

/// The start of the span, set before any of the program's code runs.
pub(super) static BASE: AtomicPtr<u8> = AtomicPtr::new(ptr::null_mut());

pub(super) fn start_of(part: Part) -> *mut u8 {
    BASE.load(Relaxed).wrapping_add(part.start)
}

/// Linux puts each mapping just below the last, so the span lands between the libraries that are
/// loaded already and those to come.
pub(super) fn map_span([sealed, shared]: [OwnedFd; 2]) -> Result<RemoteAddr> {
    let failed = || Error::system::<io::Error>("map the executor's 1.6 GiB of address space");
    let base = map_zeros(layout::SPAN.len()).map_err(failed())?;
    BASE.store(base, Relaxed);
    let read_only = layout::CODE.end..layout::DATA.start;
    for (part, protection, sharing, file, offset) in [
        (layout::CODE, PROT_READ | PROT_EXEC, MAP_SHARED, &sealed, 0),
        (read_only.clone(), PROT_READ, MAP_SHARED, &sealed, read_only.start),
        (layout::DATA, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, &sealed, layout::DATA.start),
        (layout::SHARED_FILE, PROT_READ | PROT_WRITE, MAP_SHARED, &shared, 0),
    ] {
        let (start, size) = (start_of(part.clone()).cast(), part.len());
        // SAFETY: this replaces a part of the span just mapped, which nothing uses yet.
        if unsafe { libc::mmap(start, size, protection, sharing | MAP_FIXED, file.as_raw_fd(), offset as i64) }
            == MAP_FAILED
        {
            return Err(failed()(io::Error::last_os_error()));
        }
    }
    // A core dump would fill in every hole of the two files.
    // SAFETY: the advice changes no contents.
    unsafe { libc::madvise(base.cast(), layout::SHARED_FILE.end, libc::MADV_DONTDUMP) };
    Ok(RemoteAddr(base as u64))
}

/// Keeps a template's shared memory out of its instances.
pub(super) fn withhold_from_forks() -> Result<()> {
    let (start, size) = (start_of(layout::SHARED_FILE), layout::SHARED_FILE.len());
    // SAFETY: the advice changes no contents.
    let withheld = unsafe { libc::madvise(start.cast(), size, libc::MADV_DONTFORK) } == 0;
    check(withheld, "withhold", Region { start: RemoteAddr(start as u64), size: size as u64 })
}

/// Maps an instance's own file: where its template's was, and then over the place of its `buffers`.
///
/// # Safety
/// The buffers must be whole pages that nothing uses yet.
pub(super) unsafe fn map_instance(file: OwnedFd, buffers: Region) -> Result<()> {
    let shared = layout::region(RemoteAddr(BASE.load(Relaxed) as u64), layout::SHARED_FILE);
    [(shared, 0), (buffers, shared.size as i64)].into_iter().try_for_each(|(pages, offset)| {
        let (start, size) = whole_pages(pages)?;
        // SAFETY: the fork left the first range empty, and the caller vouches for the second.
        let mapped = unsafe {
            libc::mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.as_raw_fd(), offset)
        };
        check(mapped != MAP_FAILED, "map", pages)
    })
}

pub(super) fn reserve(size: u64, align: u64) -> Result<RemoteAddr> {
    let align = align.max(PAGE_SIZE as u64);
    let pages = size.checked_next_multiple_of(PAGE_SIZE as u64).unwrap_or(u64::MAX);
    let mapped = map_zeros(pages.saturating_add(align) as usize)
        .map_err(|cause| Error::Refused(format!("cannot map {size} bytes for the program: {cause}")))?;
    let (mapped, start) = (mapped as u64, (mapped as u64).next_multiple_of(align));
    // What was only for alignment would outlast `Unmap`.
    for (from, to) in
        [(mapped, start), (start + pages, mapped + pages + align)].into_iter().filter(|(from, to)| from < to)
    {
        unmap(Region { start: RemoteAddr(from), size: to - from })?;
    }
    Ok(RemoteAddr(start))
}

pub(super) fn map_at(pages: Region, protection: Protection, contents: &[u8]) -> Result<()> {
    let (start, size) = whole_pages(pages)?;
    if contents.len() > size {
        return Err(Error::Refused(format!("{} bytes do not fit in a mapping of {size}", contents.len())));
    }
    let flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE;
    // SAFETY: the kernel refuses to replace anything, and the contents fit in what it maps.
    unsafe {
        check(libc::mmap(start, size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED, "map", pages)?;
        ptr::copy_nonoverlapping(contents.as_ptr(), start.cast(), contents.len());
    }
    protect(pages, protection).inspect_err(|_| _ = unmap(pages))
}

pub(super) fn protect(pages: Region, protection: Protection) -> Result<()> {
    let (start, size) = whole_pages(pages)?;
    let protection = match protection {
        Protection::Read => PROT_READ,
        Protection::ReadWrite => PROT_READ | PROT_WRITE,
        Protection::ReadExecute => PROT_READ | PROT_EXEC,
    };
    // SAFETY: the controller vouches that these are pages that it asked for.
    check(unsafe { libc::mprotect(start, size, protection) } == 0, "protect", pages)
}

pub(super) fn unmap(pages: Region) -> Result<()> {
    let (start, size) = whole_pages(pages)?;
    // SAFETY: the controller vouches that these are pages that it asked for.
    check(unsafe { libc::munmap(start, size) } == 0, "unmap", pages)
}

pub(super) fn discard(pages: Region) -> Result<()> {
    let (start, size) = whole_pages(pages)?;
    let base = RemoteAddr(BASE.load(Relaxed) as u64);
    let holds = |arena| layout::region(base, arena).offset_of(pages.start, pages.size).is_some();
    if !holds(layout::DATA) && !holds(layout::ZERO) {
        return Err(Error::BadAddress { at: pages.start, size: pages.size });
    }
    // SAFETY: these arenas hold only the program's data.
    check(unsafe { libc::madvise(start, size, libc::MADV_DONTNEED) } == 0, "discard", pages)
}

fn whole_pages(Region { start, size }: Region) -> Result<(*mut libc::c_void, usize)> {
    if start.0 == 0 || !(start.0 | size).is_multiple_of(PAGE_SIZE as u64) {
        return Err(Error::BadAddress { at: start, size });
    }
    Ok((start.0 as *mut _, size as usize))
}

fn check(succeeded: bool, action: &str, Region { start, size }: Region) -> Result<()> {
    if succeeded {
        return Ok(());
    }
    let cause = io::Error::last_os_error();
    Err(Error::Refused(format!("cannot {action} {size} bytes at {start:?} in the executor: {cause}")))
}

pub(super) fn map_zeros(size: usize) -> io::Result<*mut u8> {
    // SAFETY: a new mapping at an address of the kernel's choosing disturbs nothing.
    let start = unsafe {
        libc::mmap(ptr::null_mut(), size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
    };
    if start == MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(start.cast()) }
}

/// Makes pages that the loader made read-only writable for the time that `write` takes.
///
/// # Safety
/// `pages` must be whole pages of read-only data.
pub(super) unsafe fn unprotected(pages: &Part, write: impl FnOnce()) -> Result<()> {
    debug_assert!(pages.start.is_multiple_of(PAGE_SIZE));
    let protect = |protection| {
        // SAFETY: the pages stay readable, and the caller says that they need be no more than that.
        let outcome = unsafe { libc::mprotect(pages.start as *mut _, pages.len(), protection) };
        nix::errno::Errno::result(outcome).map(drop).map_err(Error::system("patch a loaded library"))
    };
    protect(PROT_READ | PROT_WRITE)?;
    write();
    protect(PROT_READ)
}
