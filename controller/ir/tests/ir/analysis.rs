//! Dominators against their definition, and the estimates and layouts that the files in `tests/callees` and
//! `tests/stack` expect.

use farjit_ir::{Block, Body, ErrorKind, StackLayout, likely_callees};

use crate::support::{cases, function_f};

/// Which blocks can be reached without entering `avoided`.
fn reachable(body: &Body, avoided: Option<Block>) -> Vec<bool> {
    let (mut seen, mut pending) = (vec![false; body.blocks.len()], vec![Block(0)]);
    while let Some(block) = pending.pop() {
        if Some(block) != avoided && !std::mem::replace(&mut seen[block.index()], true) {
            body.for_each_successor(block, |next| pending.push(next));
        }
    }
    seen
}

#[test]
fn a_block_dominates_those_that_its_removal_cuts_off() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..3000 {
        let count = rng.usize(2..30);
        let mut text = String::from("define void @f() {\n");
        for block in 0..count {
            // Mostly short steps forward, which make deep trees.
            let mut target =
                |_| if rng.u8(..4) == 0 { rng.usize(1..count) } else { (block + rng.usize(1..3)).min(count - 1) };
            let targets: Vec<_> = (0..=block % 3).map(|edge| format!("label %b{}", target(edge))).collect();
            text += &format!("b{block}: indirectbr ptr null, [{}]\n", targets.join(", "));
        }
        let (_, body, cfg) = function_f(&(text.clone() + "}"));
        let (blocks, all) = ((0..count).map(Block::new), reachable(&body, None));
        assert_eq!(cfg.order().len(), all.iter().filter(|&&reached| reached).count());
        let place = |block| cfg.order().iter().position(|&other| other == block).unwrap();
        for a in blocks.clone() {
            assert_eq!(cfg.is_reachable(a), all[a.index()]);
            let without = reachable(&body, Some(a));
            let mut predecessors = Vec::new();
            for b in blocks.clone() {
                body.for_each_successor(b, |next| predecessors.extend((next == a).then_some(b)));
                assert_eq!(cfg.dominates(a, b), all[b.index()] && !without[b.index()], "{a:?} {b:?}\n{text}");
                if a != b && cfg.dominates(a, b) {
                    assert!(place(a) < place(b) && cfg.dominates(a, cfg.idom(b).unwrap()), "{a:?} {b:?}\n{text}");
                }
            }
            assert_eq!(cfg.predecessors(a), predecessors);
        }
        assert_eq!(cfg.order().is_sorted(), blocks.clone().all(|block| cfg.idom(block) < Some(block)));
    }
}

#[test]
fn callees_come_in_the_order_of_their_chances() {
    for (expected, text) in cases("callees", "; callees:") {
        let (module, body, cfg) = function_f(&text);
        let callees = likely_callees(&module, &body, &cfg);
        let names: Vec<_> = callees.iter().map(|&(callee, _)| String::from_utf8_lossy(module.name(callee))).collect();
        assert_eq!(names.join(" "), expected, "{callees:?}\n{text}");
    }
}

#[test]
fn allocas_share_bytes_only_when_their_lives_are_apart() {
    for (expected, text) in cases("stack", "; offsets:") {
        let (module, body, cfg) = function_f(&text);
        let layout = StackLayout::new(&module, &body, &cfg).unwrap();
        let offsets = body.insts.iter().filter_map(|inst| layout.offset(inst.result));
        let offsets: Vec<_> = offsets.map(|offset| offset.to_string()).collect();
        assert_eq!(format!("{} of {}", offsets.join(" "), layout.size), expected, "{text}");
    }
}

#[test]
fn a_huge_frame_is_refused() {
    let (module, body, cfg) =
        function_f("define void @f() { %a = alloca i64, i64 -1 %b = alloca i64, i64 -1 ret void }");
    assert_eq!(StackLayout::new(&module, &body, &cfg).err().map(|error| error.kind()), Some(ErrorKind::Limit));
}
