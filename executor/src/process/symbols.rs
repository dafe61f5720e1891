//! The symbols that the executor supplies itself: those that a native link takes from static archives,
//! and those that must know about the program.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::hint::black_box;
use std::ptr;

use super::{calling, crash, interpose, libraries, memory, service, threads, x86_64};
use crate::{helpers, layout};

type CpuModel = [u32; 4];
type CpuFeatures2 = [u32; 3];

/// Variables that code reaches with a 32-bit displacement, so the executor's own copies would not do.
#[repr(C)]
struct NearData {
    dso_handle: usize,
    cpu_model: CpuModel,
    cpu_features2: CpuFeatures2,
}

// These come from libc_nonshared.a and libgcc.a, as they would for the program's native build.
#[link(name = "gcc")]
unsafe extern "C" {
    static __cpu_model: CpuModel;
    static __cpu_features2: CpuFeatures2;
    static program_invocation_name: *const c_char;
    fn __cpu_indicator_init() -> c_int;
    fn at_quick_exit(handler: extern "C" fn()) -> c_int;
    fn __stack_chk_fail() -> !;
}

/// The functions that libraries get in place of the C library's, as the program does.
pub(super) fn stand_ins() -> impl Iterator<Item = (&'static [u8], usize)> {
    let threads =
        [("pthread_create", threads::pthread_create as *const ()), ("thrd_create", threads::thrd_create as *const ())];
    threads.into_iter().chain(crash::stand_ins()).map(|(name, function)| (name.as_bytes(), function as usize))
}

pub(super) fn supplied(name: &CStr) -> Option<usize> {
    let name = name.to_bytes();
    let stand_in = || stand_ins().find_map(|(known, function)| (known == name).then_some(function));
    helpers::lookup(name).or_else(stand_in).or_else(|| {
        Some(match name {
            b"farjit.hot" => x86_64::hot as *const (),
            b"farjit.host" => {
                service::watch_for_forks();
                calling::host_entry as *const ()
            }
            b"farjit.template" => super::template::freeze as *const (),
            b"atexit" => libc::atexit as *const (),
            b"at_quick_exit" => at_quick_exit as *const (),
            b"pthread_atfork" | b"__pthread_atfork" => libc::pthread_atfork as *const (),
            b"__stack_chk_fail_local" => __stack_chk_fail as *const (),
            b"__cpu_indicator_init" => __cpu_indicator_init as *const (),
            b"__dso_handle" => (&raw const near_data().dso_handle).cast(),
            b"__cpu_model" => (&raw const near_data().cpu_model).cast(),
            b"__cpu_features2" => (&raw const near_data().cpu_features2).cast(),
            b"dladdr" => dladdr as *const (),
            b"dlopen" => dlopen as *const (),
            b"dlsym" => dlsym as *const (),
            b"dlvsym" => dlvsym as *const (),
            _ => return None,
        } as usize)
    })
}

fn near_data() -> &'static NearData {
    let data = memory::start_of(layout::NEAR_DATA).cast::<NearData>();
    // SAFETY: the page is mapped for this alone, one thread at a time gets here, and it writes the page
    // before there is any reference to it. libgcc's variables are constant once they are initialised.
    unsafe {
        if (*data).dso_handle == 0 {
            __cpu_indicator_init();
            data.write(NearData { dso_handle: data as usize, cpu_model: __cpu_model, cpu_features2: __cpu_features2 });
        }
        &*data
    }
}

/// Makes the libraries that the program loads use its definitions too, once their constructors have run.
unsafe extern "C-unwind" fn dlopen(path: *const c_char, flags: c_int) -> *mut c_void {
    // SAFETY: these are the program's arguments for this very function.
    let load = || unsafe { libc::dlopen(path, flags) };
    if flags & libc::RTLD_DEEPBIND != 0 {
        return load();
    }
    interpose::while_loading(load).unwrap_or_else(|error| super::run::fail_with(&error))
}

fn is_programs(address: *const c_void) -> bool {
    layout::SPAN.contains(&address.addr().wrapping_sub(memory::start_of(layout::SPAN).addr()))
}

/// Answers for the program's own addresses as for an executable that exports no symbols.
unsafe extern "C" fn dladdr(address: *const c_void, info: *mut libc::Dl_info) -> c_int {
    // SAFETY: these are the program's arguments for this very function, which would write the same fields.
    unsafe {
        if !is_programs(address) {
            return libc::dladdr(address, info);
        }
        let (dli_fname, dli_fbase) = (program_invocation_name, memory::start_of(layout::SPAN).cast());
        info.write(libc::Dl_info { dli_fname, dli_fbase, dli_sname: ptr::null(), dli_saddr: ptr::null_mut() });
    }
    1
}

/// `RTLD_NEXT` is refused to callers outside any loaded object, so this calls from the main executable.
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: these are the program's arguments for this very function, so `name` is a C string.
    let (found, name) = unsafe { (libc::dlsym(handle, name), CStr::from_ptr(name)) };
    // The loader has the program's symbols among the libraries', where a native program's come first.
    if handle == libc::RTLD_NEXT && is_programs(found) {
        return libraries::find_other(name, found as usize).unwrap_or(0) as *mut c_void;
    }
    let Some(own) = interpose::definition(name.to_bytes()).filter(|_| !found.is_null()) else { return found };
    // SAFETY: a null path loads nothing, and gives the main program's handle.
    let is_global = handle == libc::RTLD_DEFAULT || handle == unsafe { libc::dlopen(ptr::null(), libc::RTLD_LAZY) };
    if is_global { own as *mut c_void } else { found }
}

unsafe extern "C" fn dlvsym(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void {
    // SAFETY: these are the program's arguments for this very function. `black_box` rules out a tail call.
    black_box(unsafe { libc::dlvsym(handle, name, version) })
}
