//! Generated programs must give the same results however they are compiled.
//!
//! `FARJIT_TEST_SEEDS=FIRST..END` tries other programs.

use farjit_codegen::Clif;
use farjit_codegen::backend::{Compiler, Tiering};
use farjit_link::Artifact;
use fastrand::Rng;

use crate::generator::{self, MEMORY_WORDS};
use crate::loader::{Arena, FIRST_FREE_SYMBOL, host_features, symbol};

type Outcome = (u64, [u64; MEMORY_WORDS]);

fn seeds(default: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("FARJIT_TEST_SEEDS") else { return 0..default };
    let (first, end) = text.split_once("..").expect("a range of seeds");
    first.parse().unwrap()..end.parse().unwrap()
}

/// A program in memory.
struct Loaded {
    arena: Arena,
    /// The addresses of each function's sections.
    sections: Vec<Vec<u64>>,
}

impl Loaded {
    fn new(artifacts: &[Artifact]) -> Self {
        let mut arena = Arena::new();
        let load = |(index, artifact)| {
            let sections = arena.load(artifact);
            arena.define(symbol(index), sections[0]);
            sections
        };
        let sections = (FIRST_FREE_SYMBOL..).zip(artifacts).map(load).collect();
        Self { arena, sections }
    }

    fn run(&mut self) -> Outcome {
        let mut random = Rng::with_seed(0);
        let mut memory = std::array::from_fn(|_| random.u64(..));
        (self.arena.call(self.sections[self.sections.len() - 1][0], &mut memory), memory)
    }
}

fn optimised(compiler: &mut Compiler, program: &[Clif]) -> Vec<Artifact> {
    program.iter().map(|clif| compiler.optimise(clif).unwrap()).collect()
}

fn baseline(compiler: &mut Compiler, program: &[Clif], tiering: Tiering) -> Vec<Artifact> {
    program.iter().map(|clif| compiler.baseline(clif, tiering).expect("the baseline tier covers it")).collect()
}

#[test]
fn the_tiers_agree() {
    let mut compiler = Compiler::new(host_features());
    for seed in seeds(150) {
        let random = &mut Rng::with_seed(seed);
        let program = generator::program(random);
        let quick =
            [Tiering::Off, Tiering::Auto, Tiering::Stress].map(|tiering| baseline(&mut compiler, &program, tiering));
        let good = optimised(&mut compiler, &program);
        let mixed: Vec<_> =
            quick[1].iter().zip(&good).map(|(a, b)| if random.bool() { a } else { b }.clone()).collect();

        let expected = Loaded::new(&good).run();
        for artifacts in quick.iter().chain([&mixed]) {
            assert_eq!(Loaded::new(artifacts).run(), expected, "seed {seed}");
        }
    }
}
