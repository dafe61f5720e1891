//! The pools and the unwind table, with no process.

use farjit_protocol::unwind::{UnwindTable, UnwindTableError};
use farjit_protocol::x86_64::{BlockSource, Stubs, Trampolines};
use farjit_protocol::{Arenas, LazyCalls, Region, RemoteAddr, Writes};

struct Bump(u64);

impl BlockSource for Bump {
    fn code(&mut self, size: u64, align: u64) -> Option<RemoteAddr> {
        let start = self.0.next_multiple_of(align);
        self.0 = start + size;
        Some(RemoteAddr(start))
    }

    fn read_only(&mut self, size: u64, align: u64) -> Option<RemoteAddr> {
        self.code(size, align)
    }
}

fn region(start: u64, size: u64) -> Region {
    Region { start: RemoteAddr(start), size }
}

#[test]
fn stubs_are_aligned_as_asked_and_never_overlap() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut stubs, mut blocks, mut words) = (Stubs::default(), Bump(0x1001), std::collections::HashSet::new());
    for _ in 0..5000 {
        let align = 1 << random.u32(..14).saturating_sub(random.u32(..14));
        let stub = stubs.create(RemoteAddr(0), align, &mut blocks, &mut Writes::default()).unwrap();
        assert_eq!((stub.address.0 % align.max(8), stub.slot.0 % 8), (0, 0));
        assert!(words.insert(stub.address) && words.insert(stub.slot));
    }
}

#[test]
fn trampoline_ids_are_dense_and_stay_inside_the_answer_table() {
    let mut pool = Trampolines::new(&LazyCalls { answers: region(0, 8 * 1050), ..LazyCalls::default() });
    let mut blocks = Bump(0x1000);
    let ids =
        std::iter::from_fn(|| pool.reserve(&mut blocks, &mut Writes::default())).map(|trampoline| trampoline.id.0);
    assert!(ids.eq(0..1000));
}

#[test]
fn the_unwind_table_refuses_disorder_and_overflow() {
    let mut table = UnwindTable::new(&Arenas {
        code: region(0x1000, 0x1000),
        unwind_table: region(0x2000, 32),
        ..Arenas::default()
    });
    let mut append = |code| table.append(RemoteAddr(code), 16, RemoteAddr(0x3000), &mut Writes::default());
    assert_eq!(append(0x1100), Ok(()));
    assert_eq!(append(0x110f), Err(UnwindTableError::Misplaced(RemoteAddr(0x110f))));
    assert_eq!(append(0x1ff8), Err(UnwindTableError::Misplaced(RemoteAddr(0x1ff8))));
    assert_eq!(append(0x1110), Ok(()));
    assert_eq!(append(0x1120), Err(UnwindTableError::Full));
}
