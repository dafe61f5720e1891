//! Links artifacts into this process and runs them.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};

use farjit_codegen::backend::LOOP_ENTRIES_SECTION;
use farjit_codegen::runtime;
use farjit_link::{Artifact, RelocationKind, SectionKind, SymbolRef, Target, UnitId};
use farjit_protocol::CpuFeatures;

const ARENA_BYTES: usize = 256 << 20;

/// A function that throws if its argument is odd, and otherwise returns it.
pub const THROW_IF_ODD: SymbolRef = symbol(0);
/// A personality that runs cleanup pads.
pub const PERSONALITY: SymbolRef = symbol(1);
/// A thread-local word.
pub const THREAD_WORD: SymbolRef = symbol(2);
pub const FIRST_FREE_SYMBOL: u32 = 3;

pub const fn symbol(index: u32) -> SymbolRef {
    SymbolRef { unit: UnitId(1), index }
}

pub fn host_features() -> CpuFeatures {
    use std::arch::is_x86_feature_detected as has;
    let is_recent = has!("avx2") && has!("fma") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("f16c");
    assert!(is_recent, "these tests need a CPU with AVX2, FMA and BMI2");
    CpuFeatures::all()
}

type Stop = extern "C" fn() -> c_int;

unsafe extern "C-unwind" {
    fn _Unwind_ForcedUnwind(exception: *mut u128, stop: Stop, argument: *mut c_void) -> c_int;
    fn __gcc_personality_v0();
    fn __register_frame(records: *const u8);
    fn __deregister_frame(records: *const u8);
}

thread_local! {
    static EXCEPTION: std::cell::Cell<[u128; 4]> = const { std::cell::Cell::new([0; 4]) };
    static WORD: std::cell::Cell<u64> = const { std::cell::Cell::new(0) };
}

/// A forced unwind needs no handler, so any cleanup pad can end it by not resuming.
extern "C-unwind" fn throw_if_odd(number: u64) -> u64 {
    extern "C" fn never_stop() -> c_int {
        0
    }
    if number % 2 == 1 {
        let exception = EXCEPTION.with(|exception| exception.as_ptr());
        // SAFETY: the storage is as big and as aligned as an `_Unwind_Exception`, and lasts as long as the thread.
        // The tests always have a pad in the compiled code above, so no Rust frame but this one is unwound.
        unsafe { _Unwind_ForcedUnwind(exception.cast(), never_stop, std::ptr::null_mut()) };
        std::process::abort();
    }
    number
}

/// On x86-64 glibc, a thread's handle is its thread pointer.
fn thread_pointer() -> u64 {
    // SAFETY: `pthread_self` has no preconditions.
    unsafe { libc::pthread_self() }
}

/// Memory that is writable and executable at once.
pub struct Arena {
    start: *mut u8,
    used: usize,
    symbols: HashMap<SymbolRef, u64>,
    registered: Vec<u64>,
    /// Where `farjit.hot` keeps its latest argument.
    latest_token: u64,
}

impl Arena {
    pub fn new() -> Self {
        let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a mapping at an address of the kernel's choice disturbs no other memory.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), ARENA_BYTES, access, flags, -1, 0) };
        assert_ne!(start, libc::MAP_FAILED);
        let mut arena =
            Self { start: start.cast(), used: 0, symbols: HashMap::new(), registered: Vec::new(), latest_token: 0 };
        arena.define(THROW_IF_ODD, throw_if_odd as *const () as u64);
        arena.define(PERSONALITY, __gcc_personality_v0 as *const () as u64);
        arena.define(THREAD_WORD, WORD.with(|word| word.as_ptr() as u64));
        arena.define(runtime::symbol("memcpy").unwrap(), libc::memcpy as *const () as u64);
        arena.latest_token = arena.add(&[0; 128], 128, 64);
        // mov [rip - 135], rdi; mov eax, 1; ret
        let hot = arena.add(&[0x48, 0x89, 0x3d, 0x79, 0xff, 0xff, 0xff, 0xb8, 1, 0, 0, 0, 0xc3], 13, 1);
        arena.define(runtime::symbol("farjit.hot").unwrap(), hot);
        arena
    }

    pub fn define(&mut self, symbol: SymbolRef, address: u64) {
        self.symbols.insert(symbol, address);
    }

    pub fn bytes(&mut self, address: u64, length: usize) -> &mut [u8] {
        // SAFETY: the mapping is this long and lives as long as `self`, whose borrow keeps compiled code from running.
        let all = unsafe { std::slice::from_raw_parts_mut(self.start, ARENA_BYTES) };
        &mut all[(address - self.start as u64) as usize..][..length]
    }

    fn add(&mut self, bytes: &[u8], size: u64, align: u64) -> u64 {
        let offset = self.used.next_multiple_of(align as usize);
        self.used = offset + size as usize;
        let address = self.start as u64 + offset as u64;
        self.bytes(address, bytes.len()).copy_from_slice(bytes);
        address
    }

    /// The argument of the latest call of `farjit.hot`, if there has been one since this was last asked.
    pub fn take_token(&mut self) -> Option<u64> {
        let word = self.bytes(self.latest_token, 8).first_chunk_mut().unwrap();
        Some(u64::from_le_bytes(std::mem::take(word))).filter(|&token| token != 0)
    }

    /// Returns the address of each section.
    pub fn load(&mut self, artifact: &Artifact) -> Vec<u64> {
        // The four spare bytes end the unwind records.
        let place = |section: &farjit_link::Section| self.add(&section.bytes, section.size + 4, section.align.max(64));
        let addresses: Vec<u64> = artifact.sections.iter().map(place).collect();
        for (section, &start) in artifact.sections.iter().zip(&addresses) {
            for relocation in &section.relocations {
                let field = start + u64::from(relocation.offset);
                let target = match relocation.target {
                    Target::Symbol(index) => self.symbols[&artifact.symbols[index as usize]],
                    Target::Section(index) => addresses[index as usize],
                };
                let target = match relocation.kind {
                    RelocationKind::Absolute64 => {
                        self.bytes(field, 8).copy_from_slice(&target.to_le_bytes());
                        continue;
                    }
                    RelocationKind::Relative32 => target,
                    RelocationKind::GotRelative32 => self.add(&target.to_le_bytes(), 8, 8),
                    RelocationKind::GotThreadOffset32 => {
                        self.add(&target.wrapping_sub(thread_pointer()).to_le_bytes(), 8, 8)
                    }
                    // jmp [rip]
                    RelocationKind::Branch32 => {
                        self.add(&[&[0xff, 0x25, 0, 0, 0, 0][..], &target.to_le_bytes()].concat(), 14, 16)
                    }
                    other => panic!("no test needs {other:?}"),
                };
                let distance = i32::try_from(target as i64 + relocation.addend - field as i64).unwrap();
                self.bytes(field, 4).copy_from_slice(&distance.to_le_bytes());
            }
            if section.kind == SectionKind::Unwind {
                // SAFETY: the records are relocated and terminated, and are deregistered before they are unmapped.
                unsafe { __register_frame(start as *const u8) };
                self.registered.push(start);
            }
        }
        addresses
    }

    /// The counters of baseline code that was loaded at `sections`.
    pub fn counters(&mut self, artifact: &Artifact, sections: &[u64]) -> Vec<u32> {
        let index = artifact.sections.iter().position(|section| section.kind == SectionKind::Counters).unwrap();
        let bytes = self.bytes(sections[index], artifact.sections[index].size as usize);
        bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
    }

    pub fn set_loop_entry(&mut self, sections: &[u64], number: u64, entry: u64) {
        self.bytes(sections[LOOP_ENTRIES_SECTION as usize] + 8 * number, 8).copy_from_slice(&entry.to_le_bytes());
    }

    /// Calls a loaded function that takes the address of `memory` and returns an integer.
    pub fn call(&mut self, function: u64, memory: &mut [u64]) -> u64 {
        WORD.set(0);
        // SAFETY: the tests pass only functions of this type, which stay inside `memory` and their own frames.
        let function: extern "C" fn(*mut u64) -> u64 = unsafe { std::mem::transmute(function) };
        function(memory.as_mut_ptr())
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        for &records in &self.registered {
            // SAFETY: `load` registered these records, and they are still mapped.
            unsafe { __deregister_frame(records as *const u8) };
        }
        // SAFETY: `new` made this mapping, and none of its code is running.
        unsafe { libc::munmap(self.start.cast(), ARENA_BYTES) };
    }
}
