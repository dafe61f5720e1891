//! Keeps a list of a service's threads, so that a module added later can give each its thread-locals.
//!
//! The executor stands in for the functions that start threads. A thread copies the initial bytes afresh as it joins
//! the list, since the C library's copy may have been made before they last changed.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use farjit_protocol::{Error, Result};
use libc::{pthread_attr_t, pthread_key_t, pthread_t};
use nix::errno::Errno;

use super::{service, tls, x86_64};

/// A C11 thread's function returns an `int`, in the same register.
type Routine = unsafe extern "C-unwind" fn(*mut c_void) -> *mut c_void;

unsafe extern "C" {
    #[link_name = "pthread_create"]
    fn create_posix(
        thread: *mut pthread_t,
        attributes: *const pthread_attr_t,
        run: Routine,
        with: *mut c_void,
    ) -> c_int;
    #[link_name = "thrd_create"]
    fn create_c11(thread: *mut pthread_t, run: Routine, with: *mut c_void) -> c_int;
}

/// The address of each thread's copy of the TLS reserve.
static RESERVES: Mutex<Vec<usize>> = Mutex::new(Vec::new());

/// No listed thread can end, and no other can start to run the program, while this is held.
pub(super) fn reserves() -> MutexGuard<'static, Vec<usize>> {
    RESERVES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn forget_others() {
    *reserves() = vec![x86_64::tls_reserve()];
}

/// Starts a thread of the executor's own, which nothing will join.
pub(super) fn start(routine: extern "C-unwind" fn(*mut c_void) -> *mut c_void, argument: usize) -> Result<()> {
    let mut thread = 0;
    // SAFETY: the routine is safe to call with any argument, and only a thread that was started is detached.
    unsafe {
        match pthread_create(&mut thread, ptr::null(), routine, argument as *mut c_void) {
            0 => _ = libc::pthread_detach(thread),
            cause => return Err(Error::system("start a thread in the executor")(Errno::from_raw(cause))),
        }
    }
    Ok(())
}

pub(super) unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    routine: Routine,
    argument: *mut c_void,
) -> c_int {
    // SAFETY: these are the caller's arguments for this very function, or a routine that passes them on.
    listed(routine, argument, |routine, argument| unsafe { create_posix(thread, attributes, routine, argument) })
}

pub(super) unsafe extern "C" fn thrd_create(thread: *mut pthread_t, routine: Routine, argument: *mut c_void) -> c_int {
    // SAFETY: these are the caller's arguments for this very function, or a routine that passes them on.
    listed(routine, argument, |routine, argument| unsafe { create_c11(thread, routine, argument) })
}

/// Has `create`, which gives zero on success, start a thread that joins the list before it runs `routine`.
fn listed(routine: Routine, argument: *mut c_void, create: impl FnOnce(Routine, *mut c_void) -> c_int) -> c_int {
    if !service::is_serving() {
        return create(routine, argument);
    }
    let start = Box::into_raw(Box::new((routine, argument)));
    let outcome = create(join_list, start.cast());
    if outcome != 0 {
        // SAFETY: there is no thread to take the box.
        drop(unsafe { Box::from_raw(start) });
    }
    outcome
}

unsafe extern "C-unwind" fn join_list(start: *mut c_void) -> *mut c_void {
    // SAFETY: `listed` made this box for this thread alone.
    let (routine, argument) = *unsafe { Box::from_raw(start.cast::<(Routine, *mut c_void)>()) };
    {
        let mut reserves = reserves();
        tls::renew_own_reserve();
        reserves.push(x86_64::tls_reserve());
    }
    watch_for_exit();
    // SAFETY: this is what the thread was started to do.
    unsafe { routine(argument) }
}

/// Has the calling thread leave the list and its lane as it ends, after the destructors of its C++ thread-locals.
pub(super) fn watch_for_exit() {
    extern "C" fn at_exit(_: *mut c_void) {
        if service::is_serving() {
            reserves().retain(|&reserve| reserve != x86_64::tls_reserve());
        }
        service::leave();
    }
    static KEY: OnceLock<pthread_key_t> = OnceLock::new();
    // SAFETY: the destructor ignores the value, which is there only because null would not be destroyed.
    unsafe {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            if libc::pthread_key_create(&mut key, Some(at_exit)) != 0 {
                super::run::fail(b"farjit: the program has left no thread-specific key for the executor\n");
            }
            key
        });
        libc::pthread_setspecific(*key, ptr::dangling());
    }
}
