//! The linker's own memory, over many rounds with ever new names.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use farjit_link::Binding::*;
use farjit_link::*;

use crate::pretend::*;

thread_local! {
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the block came from `alloc`, and so from the system.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Adds, links and gives a module that has something of every kind, all named after `round`, and a replaceable `hot`.
fn add(pretend: &mut Pretend, round: usize) -> UnitId {
    let [f, inline, import, missing, own, library, value] = ["f", "inline", "far", "gone", "own", "library", "value"]
        .map(|name| format!("{name}_of_the_round_numbered_{round:06}"));
    let thread_local = SymbolKind::ThreadLocal { zeroed: true };
    let symbols = pretend.module_as(
        Module { comdats: vec![inline.as_bytes()], replaceable: vec![0, 1], ..Module::default() },
        [
            function("hot", Global),
            function(&f, Global),
            Declaration { comdat: Some(0), ..function(&inline, Weak) },
            function(&import, Undefined),
            function(&missing, Undefined),
            function("resident", Undefined),
            variable(&own, Global, thread_local, 8),
            variable(&library, Undefined, thread_local, 0),
            Declaration { section: value.as_bytes(), ..variable(&value, Global, WRITABLE, 8) },
        ],
    );
    let [hot, functions @ .., _, _, value] = symbols;
    pretend.host.variables.insert(value, pointers(&[hot]));
    pretend.load_units(&[hot.unit]);
    pretend.link(hot, &code(&functions.map(call)), Version::Provisional);
    hot.unit
}

#[test]
fn adding_replacing_and_removing_leave_the_heap_as_it_was() {
    const WARM_UP: usize = 100;
    let rounds = std::env::var("FARJIT_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap());
    let mut pretend = Pretend::new();
    pretend.module([function("resident", Global)]);
    let (mut old, mut warm) = (add(&mut pretend, 0), 0);
    for round in 1..WARM_UP + rounds {
        let new = add(&mut pretend, round);
        assert_eq!(pretend.batch(|linker, _, writes| linker.replace(&[new], writes)).unwrap().len(), 1);
        assert_eq!(pretend.remove(&[old]).unwrap(), [old]);
        old = new;
        (pretend.host.requests, pretend.host.read) = (Vec::new(), Vec::new());
        if round == WARM_UP {
            warm = LIVE_BYTES.get();
        }
    }
    // The pretend memory is a tree, whose shape varies a little.
    assert!(LIVE_BYTES.get() - warm < 1000, "it grew by {} bytes", LIVE_BYTES.get() - warm);
}
