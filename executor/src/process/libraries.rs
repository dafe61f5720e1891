//! Loads shared libraries, and finds symbols in them.

use std::ffi::{CStr, CString, c_int, c_void};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;

use farjit_protocol::{Error, Result};
use libc::{RTLD_GLOBAL, RTLD_LAZY};
use nix::sys::memfd::{MFdFlags, memfd_create};

/// The libraries that compilers link without being asked, each with the prefixes of its symbols.
/// Loading them takes longer than many programs run, so each waits for a name that nothing else defines.
const IMPLICIT: [(&CStr, &[&str]); 3] = [
    (c"libstdc++.so.6", &["_Z", "__cxa_", "__gxx_", "__dynamic_cast", "__once_proxy"]),
    (c"libatomic.so.1", &["__atomic_", "atomic_"]),
    (c"libm.so.6", &[""]),
];

pub(super) struct Libraries {
    implicit_tried: [bool; IMPLICIT.len()],
    /// The loader knows a library by its path, so no two images may have one descriptor number. Each is with its handle.
    images: Vec<(usize, File)>,
}

impl Libraries {
    pub(super) const fn new() -> Self {
        Self { implicit_tried: [false; IMPLICIT.len()], images: Vec::new() }
    }

    pub(super) fn load(&mut self, path: Vec<u8>) -> Result<()> {
        let path = CString::new(path).map_err(|_| Error::Refused("a library's name contains a zero byte".into()))?;
        open(&path, RTLD_LAZY | RTLD_GLOBAL).map(drop)
    }

    pub(super) fn load_image(&mut self, image: &[u8]) -> Result<()> {
        let (handle, file) = open_image(image, RTLD_LAZY | RTLD_GLOBAL)?;
        self.images.push((handle as usize, file));
        Ok(())
    }

    pub(super) fn unload_image(&mut self, symbol: Vec<u8>) -> Result<()> {
        let symbol = CString::new(symbol).unwrap_or_default();
        // SAFETY: the handle is open, and the name is a C string.
        let defines =
            |&(handle, _): &(usize, File)| !unsafe { libc::dlsym(handle as *mut _, symbol.as_ptr()) }.is_null();
        let index = self.images.iter().position(defines);
        clear_error();
        let (handle, _file) =
            self.images.remove(index.ok_or_else(|| Error::Refused("there is no such library".into()))?);
        // SAFETY: the handle is open, and the controller vouches that nothing uses the library.
        unsafe { libc::dlclose(handle as *mut _) };
        Ok(())
    }

    /// Calls `find`, and again after loading each implicit library that might define `name`.
    pub(super) fn search<T>(&mut self, name: &CStr, find: impl Fn() -> Option<T>) -> Option<T> {
        find().or_else(|| {
            IMPLICIT.iter().zip(&mut self.implicit_tried).find_map(|((library, prefixes), tried)| {
                if *tried || !prefixes.iter().any(|prefix| name.to_bytes().starts_with(prefix.as_bytes())) {
                    return None;
                }
                *tried = true;
                open(library, RTLD_LAZY | RTLD_GLOBAL).ok().and_then(|_| find())
            })
        })
    }
}

/// The default version of a symbol in the global scope, with any ifunc resolved.
pub(super) fn find(name: &CStr) -> Option<usize> {
    // SAFETY: the name is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    (!address.is_null()).then_some(address as usize)
}

/// Returns the library's handle, and the file that holds it.
pub(super) fn open_image(image: &[u8], flags: c_int) -> Result<(*mut c_void, File)> {
    let mut file =
        File::from(memfd_create(c"farjit-library", MFdFlags::MFD_CLOEXEC).map_err(Error::system("create a library"))?);
    file.write_all(image).map_err(Error::system("write a library"))?;
    // A debugger opens the same path, and would wait for ever on a pipe of its own if that said `self`.
    let process = std::fs::read_link("/proc/self").map_err(Error::system("find this process in /proc"))?;
    // The dot keeps this from matching a path that the program may later open.
    let path = CString::new(format!("/proc/{}/./fd/{}", process.display(), file.as_raw_fd())).unwrap_or_default();
    Ok((open(&path, flags)?, file))
}

fn open(path: &CStr, flags: c_int) -> Result<*mut c_void> {
    // SAFETY: the path is a C string, and running the library's constructors is what was asked for.
    let handle = super::interpose::while_loading(|| unsafe { libc::dlopen(path.as_ptr(), flags) })?;
    if handle.is_null() {
        // SAFETY: after a failure `dlerror` gives a string that lasts until the next call to the loader.
        let cause = unsafe { CStr::from_ptr(libc::dlerror()) };
        return Err(Error::Refused(format!("cannot load a library: {}", cause.to_string_lossy())));
    }
    Ok(handle)
}

/// Leaves no error for the program to see, nor its message for the program's own `free` to be given.
pub(super) fn clear_error() {
    // SAFETY: `dlerror` has no preconditions. One call reports the error, and the next frees it.
    while !unsafe { libc::dlerror() }.is_null() {}
}
