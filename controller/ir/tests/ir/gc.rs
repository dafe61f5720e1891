//! The lowering of GC roots and handlers. Random functions run before and after it, under a collector that moves
//! every object at every call.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use farjit_ir::passes::{GcRuntime, Passes};
use farjit_ir::{Block, Body, Module, Op, Result, Value, ValueKind};
use fastrand::Rng;

use crate::support;

const DECLARATIONS: &str = "
    @fresh = external global ptr
    @coin = external global i1
    declare void @see(ptr)
    declare void @apply(ptr, i64)
";

fn lowered(text: &str) -> Result<Module> {
    let mut module = support::read(format!("{text}{DECLARATIONS}"))?;
    Passes::default().verified().with(GcRuntime::default()).run(&mut module)?;
    Ok(module)
}

fn body_of(module: &Module) -> Result<Body> {
    Ok(module.body(module.find(b"f").unwrap())?.0)
}

/// A function `@f` with roots `%g0`, `%g1` and so on, and how many roots it has.
fn generate(rng: &mut Rng) -> (String, usize) {
    // `None` is a plain root.
    let groups: Vec<_> = (0..rng.usize(2..9)).map(|_| rng.bool().then(|| rng.usize(1..5))).collect();
    let mut text = String::from("define void @f() {\n");
    for (group, size) in groups.iter().enumerate() {
        match size {
            None => writeln!(text, "%g{group} = call ptr @llvm.farjit.gc.root()"),
            Some(size) => writeln!(text, "%g{group} = call ptr @llvm.farjit.gc.args(i32 {size})"),
        }
        .unwrap();
        for root in 0..size.unwrap_or(1) {
            writeln!(text, "%r{group}.{root} = getelementptr ptr, ptr %g{group}, i64 {root}").unwrap();
        }
    }
    text += "br label %b0\n";
    let blocks = rng.usize(1..8);
    for block in 0..blocks {
        writeln!(text, "b{block}:").unwrap();
        // A value that is not in a root goes stale at a call.
        let mut usable = Vec::<String>::new();
        for step in 0..rng.usize(..14) {
            let (group, name) = (rng.usize(..groups.len()), format!("%v{block}.{step}"));
            let size = groups[group].unwrap_or(1);
            let root = format!("%r{group}.{}", rng.usize(..size));
            let held = rng.choice(&usable).map_or("null".into(), String::clone);
            let lines = match rng.u8(..14) {
                0 | 1 => format!("{name} = load ptr, ptr @fresh\nstore ptr {name}, ptr {root}\n"),
                2..=4 => format!("{name} = load ptr, ptr {root}\n"),
                5 | 6 | 12 | 13 => format!("store ptr {held}, ptr {root}\n"),
                7 => format!("call void @see(ptr {held})\n"),
                8 => format!("call void @llvm.farjit.gc.kill(ptr %g{group})\n"),
                9 => "call void @llvm.farjit.gc.flush()\n".into(),
                _ if groups[group].is_none() && rng.u8(..8) != 0 => {
                    format!("{name} = load ptr, ptr {root}\ncall void @see(ptr {name})\n")
                }
                _ => {
                    let filled = (0..size).filter(|_| rng.u8(..16) != 0);
                    let fill = |root| {
                        format!("{name}.{root} = load ptr, ptr @fresh\nstore ptr {name}.{root}, ptr %r{group}.{root}\n")
                    };
                    filled.map(fill).collect::<String>() + &format!("call void @apply(ptr %g{group}, i64 {size})\n")
                }
            };
            if lines.contains("call void") && !lines.contains("kill") {
                usable.clear();
            } else if lines.starts_with(&name) {
                usable.push(name);
            }
            text += &lines;
        }
        let mut target = || if rng.u8(..4) == 0 { rng.usize(..=blocks) } else { rng.usize(block + 1..=blocks) };
        let (first, second) = (target(), block + 1);
        writeln!(text, "%c{block} = load i1, ptr @coin\nbr i1 %c{block}, label %b{first}, label %b{second}").unwrap();
    }
    writeln!(text, "b{blocks}:\nret void\n}}").unwrap();
    (text, groups.iter().map(|size| size.unwrap_or(1)).sum())
}

/// An object's address is its number times this, plus how many collections there had been when it last moved.
const OBJECT: u64 = 1 << 20;
const LIST_HEAD: u64 = 8;

/// What happened in one call of a function.
#[derive(Default)]
struct Trace {
    /// What callees were given.
    seen: Vec<u64>,
    /// At each collection, the objects in the frame or, before lowering, in plain roots.
    rooted: Vec<BTreeSet<u64>>,
    /// Before lowering, the objects that have been in an argument block, where they may linger.
    passed: BTreeSet<u64>,
    frame_size: usize,
}

/// Runs a body. Before lowering it gives each root memory of its own, and knows nothing of lifetimes.
struct Machine<'a> {
    module: &'a Module,
    body: &'a Body,
    values: BTreeMap<Value, u64>,
    memory: BTreeMap<u64, u64>,
    /// The address of each root that an intrinsic has made, and whether it is a plain one.
    roots: BTreeMap<u64, bool>,
    objects: u64,
    coins: Rng,
    trace: Trace,
}

impl Machine<'_> {
    fn run(module: &Module, body: &Body, seed: u64) -> Trace {
        let (values, roots, trace) = Default::default();
        let (memory, coins) = ([(LIST_HEAD, 0)].into(), Rng::with_seed(seed));
        let mut machine = Machine { module, body, values, memory, roots, objects: 0, coins, trace };
        let mut block = Some(Block(0));
        while let Some(current) = block.take() {
            for inst in body.block(current) {
                let value = machine.step(inst.op, inst.result, &mut block);
                machine.values.insert(inst.result, value);
            }
        }
        assert_eq!(machine.memory[&LIST_HEAD], 0, "the frame was not popped");
        machine.trace
    }

    fn value(&self, value: Value) -> u64 {
        match self.body.values[value].kind {
            ValueKind::Bits(bits) => bits,
            ValueKind::Zero => 0,
            _ => self.values[&value],
        }
    }

    fn name(&self, value: Value) -> &[u8] {
        self.body.values.global(value).map_or(b"", |global| self.module.name(global))
    }

    fn step(&mut self, op: Op, result: Value, next: &mut Option<Block>) -> u64 {
        let area = (1 + result.index() as u64) << 16;
        match op {
            Op::Alloca { .. } => return area,
            Op::GetElementPtr { source, base, indices } => {
                return self.value(base) + self.module.types[source].size * self.value(self.body.values[indices][0]);
            }
            Op::Load { pointer, .. } => {
                return match self.name(pointer) {
                    b"fresh" => self.allocate(),
                    b"coin" => self.coins.bool().into(),
                    _ => self.memory[&self.value(pointer)],
                };
            }
            Op::Store { pointer, value, .. } => self.store(self.value(pointer), self.value(value)),
            Op::Fence { .. } => self.collect(),
            Op::Jump(target) | Op::Invoke { normal: target, .. } => *next = Some(target),
            Op::Branch { condition, then, otherwise } => {
                *next = Some(if self.value(condition) == 1 { then } else { otherwise });
            }
            Op::Call(_) | Op::Return(None) => {}
            other => panic!("{other:?}"),
        }
        op.call().map_or(0, |call| self.call(&self.body.calls[call.index()], area))
    }

    fn call(&mut self, call: &farjit_ir::Call, area: u64) -> u64 {
        let args: Vec<_> = self.body.values[call.args].iter().map(|&arg| self.value(arg)).collect();
        let words = |start: u64, count: u64| (0..count).map(move |word| start + 8 * word);
        match &self.name(call.callee).to_vec()[..] {
            b"farjit_thread_state" => return LIST_HEAD,
            b"llvm.farjit.gc.root" | b"llvm.farjit.gc.args" => {
                for root in words(area, args.first().copied().unwrap_or(1)) {
                    self.roots.insert(root, args.is_empty());
                    self.store(root, 0);
                }
            }
            b"llvm.farjit.gc.kill" => self.memory.range_mut(args[0]..args[0] + 256).for_each(|(_, word)| *word = 0),
            b"llvm.memset.p0.i64" => words(args[0], args[2] / 8).for_each(|word| self.store(word, 0)),
            b"llvm.farjit.gc.flush" => self.collect(),
            b"see" => {
                self.trace.seen.push(args[0]);
                self.collect();
            }
            b"apply" => {
                self.collect();
                self.trace.seen.extend(words(args[0], args[1]).map(|root| self.memory[&root]));
                let result = self.allocate();
                self.store(args[0], result);
            }
            other => panic!("{}", other.escape_ascii()),
        }
        area
    }

    fn allocate(&mut self) -> u64 {
        self.objects += 1;
        self.objects * OBJECT + self.trace.rooted.len() as u64
    }

    fn store(&mut self, address: u64, value: u64) {
        if self.roots.get(&address) == Some(&false) {
            self.trace.passed.insert(value / OBJECT);
        }
        self.memory.insert(address, value);
    }

    fn collect(&mut self) {
        let mut roots = self.roots.clone();
        if let frame @ 1.. = self.memory[&LIST_HEAD] {
            self.trace.frame_size = self.memory[&frame] as usize;
            assert_eq!(self.memory[&(frame + 8)], 0, "the frame is not linked to the one before it");
            roots.extend((0..self.memory[&frame]).map(|cell| (frame + 16 + 8 * cell, true)));
        }
        let mut rooted = BTreeSet::new();
        for (root, counts) in roots {
            if let address @ 1.. = self.memory[&root] {
                assert_eq!(address % OBJECT, self.trace.rooted.len() as u64, "a root is stale");
                self.memory.insert(root, address + 1);
                rooted.extend(counts.then_some(address / OBJECT));
            }
        }
        self.trace.rooted.push(rooted);
    }
}

/// If two roots shared a cell while both were needed, a callee would get the wrong object or the collector miss one.
#[test]
fn live_roots_never_share_a_cell_and_frames_shrink() {
    let rounds = std::env::var("FARJIT_ROUNDS").map_or(1000, |rounds| rounds.parse().unwrap());
    let (mut declared, mut placed) = (0, 0);
    for seed in 0..rounds {
        let (text, roots) = generate(&mut Rng::with_seed(seed));
        let modules = [support::read(format!("{text}{DECLARATIONS}")).unwrap(), lowered(&text).unwrap()];
        let bodies = modules.each_ref().map(|module| body_of(module).unwrap_or_else(|error| panic!("{error}\n{text}")));
        for path in 0..4 {
            let [wanted, found] = [0, 1].map(|form| Machine::run(&modules[form], &bodies[form], seed * 4 + path));
            assert_eq!(found.seen, wanted.seen, "seed {seed}\n{text}");
            assert_eq!(found.rooted.len(), wanted.rooted.len());
            for (found, held) in found.rooted.iter().zip(&wanted.rooted) {
                assert!(found.is_superset(held), "an object is lost: seed {seed}\n{text}");
                assert!((found - held).is_subset(&wanted.passed), "an object is kept: seed {seed}\n{text}");
            }
            assert!(found.frame_size <= roots, "seed {seed}\n{text}");
            // Roots that are never used do not count, so that the gain is that of sharing.
            if found.frame_size > 0 {
                placed += found.frame_size;
                declared += roots_in_use(&text);
            }
        }
    }
    assert!(placed * 100 < declared * 95, "{placed} cells for {declared} roots");
}

/// How many roots are loaded, or are in a block that is passed on.
fn roots_in_use(text: &str) -> usize {
    let mut roots = BTreeSet::new();
    for line in text.lines() {
        if let Some((_, root)) = line.split_once("load ptr, ptr %r") {
            roots.insert(root.to_string());
        } else if let Some((group, size)) =
            line.strip_prefix("call void @apply(ptr %g").and_then(|rest| rest.split_once(", i64 "))
        {
            roots.extend((0..size.trim_end_matches(')').parse::<u32>().unwrap()).map(|root| format!("{group}.{root}")));
        }
    }
    roots.len()
}

/// Each case of `tests/gc/shapes` lists the sizes of the allocas in `@f`, and how many stores it has.
#[test]
fn frames_and_buffers_are_as_small_as_stated() {
    for (expected, text) in support::cases("gc/shapes", "; expect:") {
        let module = lowered(&text).unwrap();
        let body = body_of(&module).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let size = |op| if let Op::Alloca { count, .. } = op { body.values.bits(count) } else { None };
        let allocas: Vec<_> = body.insts.iter().filter_map(|inst| size(inst.op)).collect();
        let stores = body.insts.iter().filter(|inst| matches!(inst.op, Op::Store { .. })).count();
        assert_eq!(format!("allocas {allocas:?}, stores {stores}"), expected, "{text}");
    }
}

#[test]
fn misuse_is_refused_when_the_function_is_wanted() {
    for (expected, text) in support::cases("gc/rejected", "; error:") {
        let error = body_of(&lowered(&text).unwrap()).expect_err(&text).to_string();
        assert!(error.contains(&expected), "{error}\n{text}");
    }
}

#[test]
fn a_module_without_roots_is_left_alone() {
    let text = "define void @f() { ret void }";
    let plain = support::read(format!("{text}{DECLARATIONS}")).unwrap();
    assert_eq!(lowered(text).unwrap().globals.len(), plain.globals.len());
}

#[test]
fn settings_that_cannot_work_are_refused() {
    let settings = [
        (GcRuntime { handler_bytes: 199, ..GcRuntime::default() }, "its `jmp_buf` needs 200"),
        (GcRuntime { thread_state: String::new(), ..GcRuntime::default() }, "an empty name"),
        (GcRuntime { enter_handler: "v".into(), ..GcRuntime::default() }, "in @v: GC frames and handlers need"),
    ];
    for (runtime, expected) in settings {
        let mut module = support::read("@v = global i8 0\ndeclare i32 @llvm.farjit.enter.handler()").unwrap();
        let error = Passes::default().with(runtime).run(&mut module).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

/// Every root is alive across every block, so a full analysis would take quadratic time.
#[test]
fn roots_that_are_too_costly_to_analyse_keep_cells_of_their_own() {
    const COUNT: usize = 3000;
    let each = |line: fn(usize) -> String| (0..COUNT).map(line).collect::<String>();
    let text = format!(
        "define void @f() {{\n{}br label %b0\n{}b{COUNT}:\n{}ret void\n}}",
        each(|n| format!(
            "%r{n} = call ptr @llvm.farjit.gc.root()\n%v{n} = load ptr, ptr @fresh\nstore ptr %v{n}, ptr %r{n}\n"
        )),
        each(|n| format!("b{n}:\nbr label %b{}\n", n + 1)),
        "call void @see(ptr null)\n",
    );
    let module = lowered(&text).unwrap();
    let trace = Machine::run(&module, &body_of(&module).unwrap(), 0);
    assert_eq!((trace.frame_size, trace.rooted[0].len()), (COUNT, COUNT));
}
