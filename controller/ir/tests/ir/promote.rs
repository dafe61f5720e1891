//! Promotion of allocas: what the cases in `tests/promote` have left after it, and that random programs compute the
//! same before and after. In a debug build the pass also verifies its own output.

use farjit_ir::{Body, Op, StackLayout, likely_callees, passes, print};
use fastrand::Rng;

use crate::interpreter;
use crate::support::{cases, function_f};

/// The bytes of memory that a random program is given.
const MEMORY: usize = 256;
const TYPES: [(&str, usize); 14] = [
    ("i8", 1),
    ("i16", 2),
    ("i24", 3),
    ("i32", 4),
    ("float", 4),
    ("i64", 8),
    ("ptr", 8),
    ("double", 8),
    ("<2 x float>", 8),
    ("{ i32, [2 x i16] }", 8),
    ("x86_fp80", 10),
    ("i128", 16),
    ("<4 x i32>", 16),
    ("{ ptr, i64 }", 16),
];

fn count(body: &Body, is: impl Fn(&Op) -> bool) -> usize {
    body.insts.iter().filter(|inst| is(&inst.op)).count()
}

fn allocas(body: &Body) -> usize {
    count(body, |op| matches!(op, Op::Alloca { .. }))
}

#[test]
fn cases_have_the_expected_instructions_left() {
    for (expected, text) in cases("promote", "; left:") {
        let (module, mut body, cfg) = function_f(&text);
        passes::promote_allocas(&module, &mut body, &cfg);
        let (phis, loads) =
            (count(&body, |op| matches!(op, Op::Phi(_))), count(&body, |op| matches!(op, Op::Load { .. })));
        let left = format!("alloca {}, phi {phis}, load {loads}", allocas(&body));
        assert_eq!(left, expected, "{text}\n{}", print::body(&module, &body));
    }
}

struct Generator {
    rng: Rng,
    text: String,
    names: usize,
    /// Each alloca's size, and the only type that it is used as, if it has one.
    allocas: Vec<(usize, Option<&'static str>)>,
}

impl Generator {
    fn define(&mut self, operation: String) -> String {
        self.names += 1;
        self.text += &format!("  %v{} = {operation}\n", self.names);
        format!("%v{}", self.names)
    }

    /// A pointer to `len` bytes of an alloca that can take them as `ty`, or else of the given memory.
    fn pointer(&mut self, ty: Option<&str>, len: usize) -> String {
        let fits = |&at: &usize| self.allocas[at].0 >= len && self.allocas[at].1.is_none_or(|only| Some(only) == ty);
        let fitting: Vec<_> = (0..self.allocas.len()).filter(fits).collect();
        let (base, size) = match self.rng.choice(fitting) {
            Some(alloca) if self.rng.u8(..4) != 0 => (format!("%a{alloca}"), self.allocas[alloca].0),
            _ => ("%memory".into(), MEMORY),
        };
        let step = if self.rng.u8(..10) == 0 { 1 } else { 4 };
        let index = self.rng.usize(..=(size - len) / step);
        self.define(format!("getelementptr [{step} x i8], ptr {base}, i64 {index}"))
    }

    fn transfer(&mut self, ty: &str, to: &str, from: &str) {
        let mut value = self.define(format!("load {ty}, ptr {from}"));
        if ty.starts_with('i') {
            value = self.define(format!("add {ty} {value}, 77"));
        }
        self.text += &format!("  store {ty} {value}, ptr {to}\n");
    }

    fn statement(&mut self) {
        let only = self.rng.choice(&self.allocas).and_then(|&(len, ty)| Some((ty?, len)));
        let (ty, len) = only.unwrap_or(TYPES[self.rng.usize(..TYPES.len())]);
        let (kind, bulk) = (self.rng.u8(..8), self.rng.usize(..25));
        let (access, len) = if kind < 3 { (None, bulk) } else { (Some(ty), len) };
        let (to, from, byte) = (self.pointer(access, len), self.pointer(access, len), self.rng.u8(..2) * 0x31);
        match kind {
            0 => self.text += &format!("  call void @llvm.memset.p0.i64(ptr {to}, i8 {byte}, i64 {len}, i1 false)\n"),
            1 | 2 => {
                self.text +=
                    &format!("  call void @llvm.memmove.p0.p0.i64(ptr {to}, ptr {from}, i64 {len}, i1 false)\n")
            }
            _ => self.transfer(ty, &to, &from),
        }
    }

    fn program(seed: u64) -> String {
        let mut rng = Rng::with_seed(seed);
        let shape = |_| match TYPES[rng.usize(..TYPES.len())] {
            (ty, len) if rng.bool() => (len, Some(ty)),
            _ => (rng.usize(1..40), None),
        };
        let (allocas, blocks) = ((0..5).map(shape).collect::<Vec<_>>(), rng.usize(1..12));
        let mut this = Self { rng, text: "define void @f(ptr %memory) {\n".into(), names: 0, allocas: allocas.clone() };
        for (index, (len, only)) in allocas.into_iter().enumerate() {
            this.text += &format!("  %a{index} = alloca [{len} x i8]\n");
            let from = this.define(format!("getelementptr i8, ptr %memory, i64 {}", 40 * index));
            match only {
                // The interpreter gives fresh memory and undefined values the same bytes.
                _ if this.rng.u8(..3) == 0 => {}
                Some(ty) => this.transfer(ty, &format!("%a{index}"), &from),
                None => {
                    this.text += &format!(
                        "  call void @llvm.memmove.p0.p0.i64(ptr %a{index}, ptr {from}, i64 {len}, i1 false)\n"
                    );
                }
            }
        }
        this.text += "  br label %b0\n";
        for block in 0..blocks {
            this.text += &format!("b{block}:\n");
            (0..this.rng.u8(..4)).for_each(|_| this.statement());
            // A byte that changes on every visit makes both ways likely.
            let counter = this.pointer(Some("i8"), 1);
            this.transfer("i8", &counter, &counter);
            let byte = this.define(format!("load i8, ptr {counter}"));
            let condition = this.define(format!("trunc i8 {byte} to i1"));
            let (then, otherwise) = (this.rng.usize(..blocks), (block + this.rng.usize(1..3)) % blocks);
            this.text += &format!("  br i1 {condition}, label %b{then}, label %b{otherwise}\n");
        }
        this.text
            + "}\ndeclare void @llvm.memset.p0.i64(ptr, i8, i64, i1)\n"
            + "declare void @llvm.memmove.p0.p0.i64(ptr, ptr, i64, i1)\n"
    }
}

#[test]
fn random_programs_compute_the_same_after_promotion() {
    let (mut before, mut after) = (0, 0);
    for seed in 0..3000 {
        let text = Generator::program(seed);
        let (module, mut body, cfg) = function_f(&text);
        let mut memory = [0; MEMORY];
        Rng::with_seed(seed).fill(&mut memory);
        let expected = interpreter::run(&module, &body, &memory, 40);
        before += allocas(&body);
        passes::promote_allocas(&module, &mut body, &cfg);
        after += allocas(&body);
        let found = interpreter::run(&module, &body, &memory, 40);
        assert!(found == expected, "seed {seed}\n{text}\n{}", print::body(&module, &body));
    }
    assert!(after * 4 < before, "{after} of {before} allocas were left");
}

/// Each of these would take minutes in any step whose time grew with the square of the blocks.
#[test]
fn functions_of_very_many_blocks_are_quick() {
    const BLOCKS: usize = 50_000;
    type Target = fn(usize) -> usize;
    let second_targets: [(Target, usize); 4] = [
        (|block| (block + 2).min(BLOCKS), 0),
        (|_| BLOCKS, 0),
        (|block| block.saturating_sub(1), 0),
        // Loops nested this deeply have frontiers too large to compute.
        (|block| if block < BLOCKS / 2 { block + 1 } else { BLOCKS - 1 - block }, 1),
    ];
    for (second_target, left) in second_targets {
        let mut text = String::from("define i32 @f(i1 %c) { %a = alloca i32 br label %b0\n");
        for block in 0..BLOCKS {
            text += &format!("b{block}: %x{block} = load i32, ptr %a %y{block} = add i32 %x{block}, 1\n");
            text += &format!(
                "store i32 %y{block}, ptr %a br i1 %c, label %b{}, label %b{}\n",
                block + 1,
                second_target(block)
            );
        }
        let (module, mut body, cfg) = function_f(&format!("{text}b{BLOCKS}: %r = load i32, ptr %a ret i32 %r }}"));
        passes::promote_allocas(&module, &mut body, &cfg);
        assert_eq!(StackLayout::new(&module, &body, &cfg).unwrap().size, 4 * left as u64);
        assert!(likely_callees(&module, &body, &cfg).is_empty());
    }
}
