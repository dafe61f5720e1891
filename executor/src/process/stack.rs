//! Room for the main thread to recurse as deeply as it does natively, with frames that may be larger.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::sys;

/// The smallest native frame is 16 bytes, and the same function may take 48 while it is being profiled.
const GROWTH: u64 = 4;
/// The kernel maps nothing else within 128 MiB of the stack.
const MOST_BYTES: u64 = 96 << 20;

/// Extends the stack's mapping past its limit, which the kernel checks only when the mapping grows. The program
/// and its children see the limit unchanged. Under a hard limit the stack stays as it is.
pub(super) fn add_headroom() {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_STACK) else { return };
    let depth = soft.saturating_mul(GROWTH).min(MOST_BYTES);
    if depth <= soft || setrlimit(Resource::RLIMIT_STACK, depth + soft, hard).is_err() {
        return;
    }
    let bottom = (&raw const depth as usize).wrapping_sub(depth as usize);
    // SAFETY: the kernel only reads there, finding an empty path, and a fault is an error rather than a signal.
    unsafe { sys::syscall(libc::SYS_access, [bottom, 0, 0, 0]) };
    _ = setrlimit(Resource::RLIMIT_STACK, soft, hard);
}
