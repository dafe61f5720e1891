//! Fuzzes the decoding of messages. The first byte chooses their kind.
#![no_main]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt::Debug;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use farjit_protocol::{
    Ending, Event, FromLane, Handshake, Limits, Reply, Request, Result, Sandbox, ToLane, Writes, decode, encode,
    read_frame, read_greeting,
};
use libfuzzer_sys::fuzz_target;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// serde reserves up to 1 MiB for a list on the strength of its stated length, at each level of nesting.
const SPARE_BYTES: usize = 1 << 20;
const GROWTH: usize = 512;

static LARGEST_ALLOCATION: AtomicUsize = AtomicUsize::new(0);

struct Watched;

#[global_allocator]
static ALLOCATOR: Watched = Watched;

// SAFETY: both methods only pass their arguments on to the system's allocator.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.fetch_max(layout.size(), Relaxed);
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { System.dealloc(block, layout) }
    }
}

fn check<T: Serialize + DeserializeOwned + PartialEq + Debug>(bytes: &[u8]) -> Option<T> {
    LARGEST_ALLOCATION.store(0, Relaxed);
    let mut stream = bytes;
    _ = read_greeting(&mut stream).and_then(|()| read_frame::<T>(&mut stream));
    let message = decode::<T>(bytes).ok();
    assert!(LARGEST_ALLOCATION.load(Relaxed) <= SPARE_BYTES + GROWTH * bytes.len());
    message.inspect(|message| {
        let mut again = Vec::new();
        encode(&mut again, message).unwrap();
        assert_eq!(&decode::<T>(&again).unwrap(), message);
    })
}

fuzz_target!(|input: &[u8]| {
    let Some((kind, bytes)) = input.split_first() else { return };
    match kind % 8 {
        0 => drop(check::<Result<Handshake>>(bytes).map(|handshake| handshake.map_err(|error| error.to_string()))),
        1 => drop(check::<Result<Vec<Reply>>>(bytes)),
        2 => drop(check::<Vec<Request>>(bytes)),
        3 => drop(check::<FromLane>(bytes)),
        4 => drop(check::<ToLane>(bytes)),
        5 => drop(check::<(Event, Result<Ending>)>(bytes)),
        6 => drop(check::<(Sandbox, Limits)>(bytes)),
        _ => {
            let writes = check::<Writes>(bytes).unwrap_or_default();
            assert!(writes.spans().map(|(_, span)| span.len()).sum::<usize>() <= bytes.len());
        }
    }
});
