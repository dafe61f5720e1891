//! Which functions a body is likely to call: the default guide for compiling ahead.

use std::cmp::Reverse;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::{Block, Body, Call, Cfg, FunctionFlags, GlobalId, Inst, Module, Op};

/// How much likelier than its rivals an edge is taken for going further than they do.
const LONGER_PATH_WEIGHT: f32 = 2.0;
/// How many chances are told apart.
const CHANCE_STEPS: f32 = 4096.0;

/// The functions that `body` calls directly, each with the estimated chance that one run of it does so. The
/// likeliest come first, and equals in the order of their calls. Intrinsics are left out, and so are calls on cold
/// paths: those that handle an exception or can only end in an error.
pub fn likely_callees(module: &Module, body: &Body, cfg: &Cfg) -> Vec<(GlobalId, f32)> {
    if body.calls.is_empty() {
        return Vec::new();
    }
    let mut callees = Vec::<(GlobalId, f32)>::with_capacity(body.calls.len());
    let mut places = FxHashMap::with_capacity_and_hasher(body.calls.len(), FxBuildHasher);
    let estimates = estimate(module, body, cfg);
    for &block in cfg.postorder().iter().rev() {
        let chance = estimates[block.index()].chance;
        if chance == 0.0 {
            continue;
        }
        for callee in calls(body, block).filter_map(|call| body.values.global(call.callee)) {
            if module.is_intrinsic(callee) {
                continue;
            }
            let place = *places.entry(callee).or_insert(callees.len());
            match callees.get_mut(place) {
                Some((_, earlier)) => *earlier += (1.0 - *earlier) * chance,
                None => callees.push((callee, chance)),
            }
        }
    }
    // Sums of shares that should make a whole differ in their last bits, which must not upset the order of calls.
    callees.sort_by_key(|&(_, chance)| Reverse((chance * CHANCE_STEPS + 0.5) as u32));
    callees
}

#[derive(Clone, Copy, Default)]
struct Estimate {
    /// The place in the postorder, counted from 1.
    rank: u32,
    cold: bool,
    /// Whether it can go back to the start of a loop that holds it.
    repeats: bool,
    /// The least rank among the headers of the loops that it can go back to, if it `repeats`.
    header: u32,
    /// Whether it returns without calling anything more.
    leaves: bool,
    /// Of being reached at all in one run.
    chance: f32,
}

fn estimate(module: &Module, body: &Body, cfg: &Cfg) -> Vec<Estimate> {
    let mut estimates = vec![Estimate::default(); body.blocks.len()];
    for (rank, &block) in (1..).zip(cfg.postorder()) {
        estimates[block.index()].rank = rank;
    }
    for &block in cfg.postorder() {
        estimates[block.index()] = look_ahead(module, body, block, &estimates);
    }
    estimates[0].chance = 1.0;
    for &block in cfg.postorder().iter().rev() {
        let from = estimates[block.index()];
        let weight = |to: &Estimate| match to {
            // A function that never returns, such as a `main` that ends with `exit`, still has a likely path.
            _ if to.rank >= from.rank || (to.cold && !from.cold) => 0.0,
            Estimate { leaves: true, .. } => 1.0,
            _ => LONGER_PATH_WEIGHT,
        };
        // A loop is likely both to go on and, in the end, to be left, so the two do not share one chance.
        let stays = |to: &Estimate| usize::from(from.repeats && to.repeats && to.header <= from.header);
        let mut totals = [0.0; 2];
        for_each_normal_successor(body, block, |to| {
            totals[stays(&estimates[to.index()])] += weight(&estimates[to.index()])
        });
        for_each_normal_successor(body, block, |to| {
            let to = &mut estimates[to.index()];
            if weight(to) > 0.0 {
                to.chance = (to.chance + from.chance * weight(to) / totals[stays(to)]).min(1.0);
            }
        });
    }
    estimates
}

/// What lies ahead of `block`, given the estimates for the blocks before it in the postorder.
fn look_ahead(module: &Module, body: &Body, block: Block, estimates: &[Estimate]) -> Estimate {
    let rank = estimates[block.index()].rank;
    let returns = matches!(body.terminator(block).op, Op::Return(_));
    let mut own = Estimate { rank, cold: !returns, leaves: true, header: u32::MAX, ..Estimate::default() };
    for_each_normal_successor(body, block, |to| {
        let to = &estimates[to.index()];
        let goes_back = to.rank >= rank;
        let header = if goes_back { Some(to.rank) } else { (to.repeats && to.header >= rank).then_some(to.header) };
        own.repeats |= header.is_some();
        own.header = own.header.min(header.unwrap_or(u32::MAX));
        own.cold &= !goes_back && to.cold;
        own.leaves &= !goes_back && to.leaves;
    });
    for call in calls(body, block) {
        own.leaves = false;
        own.cold |= module.call_flags(body, call).contains(FunctionFlags::COLD);
    }
    own
}

fn for_each_normal_successor(body: &Body, block: Block, mut visit: impl FnMut(Block)) {
    match body.terminator(block).op {
        Op::Invoke { normal, .. } => visit(normal),
        _ => body.for_each_successor(block, visit),
    }
}

fn calls(body: &Body, block: Block) -> impl Iterator<Item = &Call> {
    body.block(block).iter().filter_map(|Inst { op, .. }| Some(&body.calls[op.call()?.index()]))
}
