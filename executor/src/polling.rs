//! How a thread waits a moment for its partner in the other process, before it resorts to sleep.
//!
//! Spinning answers in a fraction of a microsecond, but only while the partner has a CPU of its own. Yielding lets a
//! partner on the same CPU run, for less than a sleep costs, but hands a whole time slice to any other busy thread.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sys;

const SPINNING: Duration = Duration::from_micros(3);
/// Long enough for a sleeping partner to wake, so that the two do not go on putting each other to sleep.
const YIELDING: Duration = Duration::from_micros(100);
/// A yield that takes this long has given the CPU to a thread with real work.
const TIME_SLICE: Duration = Duration::from_micros(700);
/// After such a yield there are none for a while. One may be chance, so the rests grow only if it happens again.
const SHORTEST_REST: Duration = Duration::from_millis(1);
const LONGEST_REST: Duration = Duration::from_millis(200);
/// Without yields, this is how long a partner has to wake.
const SPINNING_AT_REST: Duration = Duration::from_micros(20);

/// Moving a thread costs about as much as this many turns on a shared CPU.
const TURNS_BEFORE_MOVING: u32 = 32;
const MOST_TURNS_BETWEEN_MOVES: u32 = 4096;

thread_local! {
    /// When the last rest ends, and how long it is.
    static REST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
    static CROWDED_TURNS: Cell<u32> = const { Cell::new(0) };
}

/// Polls briefly, and says whether `ready` came true.
pub(crate) fn poll(shares_cpu: bool, ready: impl Fn() -> bool) -> bool {
    if !shares_cpu {
        sys::spin(SPINNING, &ready);
    }
    if ready() {
        return true;
    }
    let start = Instant::now();
    if REST.get().is_some_and(|(end, _)| start < end) {
        if !shares_cpu {
            sys::spin(SPINNING_AT_REST, &ready);
        }
        return ready();
    }
    loop {
        sys::yield_cpu();
        let spent = start.elapsed();
        if spent > TIME_SLICE {
            let recent = REST.get().filter(|&(end, length)| start < end + length.max(spent));
            let length = recent.map_or(SHORTEST_REST, |(_, length)| LONGEST_REST.min(4 * length));
            REST.set(Some((start + spent + length, length)));
        }
        if spent > YIELDING || ready() {
            return ready();
        }
    }
}

/// Counts the quick turns in a row that were taken on the partner's CPU, and moves away after enough of them. Linux
/// would take milliseconds to part the two threads, even with another CPU idle.
pub(crate) fn leave_crowded_cpu(crowded: bool) {
    let turns = if crowded { CROWDED_TURNS.get().wrapping_add(1) } else { 0 };
    CROWDED_TURNS.set(turns);
    if turns >= TURNS_BEFORE_MOVING && (turns.is_power_of_two() || turns.is_multiple_of(MOST_TURNS_BETWEEN_MOVES)) {
        sys::move_to_another_cpu();
    }
}
