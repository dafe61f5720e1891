//! Random sequences of adding, loading, linking and removing, checked against a model.

use farjit_link::Binding::*;
use farjit_link::*;
use farjit_protocol::RemoteAddr;

use crate::pretend::*;

/// A module with a function, some variables, and a call to an earlier module's function.
struct Model {
    number: u32,
    function: SymbolRef,
    callee: Option<u32>,
    /// Where each variable is, with its size and the byte that fills it.
    variables: Vec<(RemoteAddr, u64, u8)>,
    code: RemoteAddr,
}

fn add(pretend: &mut Pretend, random: &mut fastrand::Rng, number: u32, callee: Option<u32>) -> Model {
    let (name, callee_name) =
        (format!("f{number}"), callee.map_or(format!("far{number}"), |callee| format!("f{callee}")));
    let sizes = [(); 4].map(|()| if random.u8(..40) == 0 { random.u64(8000..12000) } else { random.u64(1..100) });
    let [f, callee_symbol, variables @ ..] = pretend.module([
        function(&name, Global),
        function(&callee_name, Undefined),
        variable("", Local, WRITABLE, sizes[0]),
        variable("", Local, CONSTANT, sizes[1]),
        variable("", Local, ZEROED, sizes[2]),
        variable("", Local, SymbolKind::Data { writable: false, zeroed: true }, sizes[3]),
    ]);
    let fills = [number as u8 | 1, number as u8 | 2, 0, 0];
    for index in 0..2 {
        pretend.host.variables.insert(variables[index], data(&vec![fills[index]; sizes[index] as usize]));
    }
    pretend.linker.share_pages(random.bool());
    pretend.load_units(&[f.unit]);
    let variables = (0..4).map(|index| (pretend.address(variables[index]), sizes[index], fills[index])).collect();
    Model { number, function: f, callee, variables, code: link(pretend, random, f, callee_symbol) }
}

fn link(pretend: &mut Pretend, random: &mut fastrand::Rng, function: SymbolRef, callee: SymbolRef) -> RemoteAddr {
    pretend.link(function, &code(&vec![call(callee); random.usize(1..30)]), Version::Provisional)
}

fn check(pretend: &Pretend, live: &[Model]) {
    for model in live {
        let callee = live.iter().find(|other| Some(other.number) == model.callee);
        assert_eq!(pretend.follow(pretend.operand(model.code, 5)), callee.map_or(FAR, |callee| callee.code));
        for &(start, size, fill) in &model.variables {
            let set = pretend.host.memory.range(start.0..start.0 + size).map(|(_, &byte)| byte);
            assert!(set.eq(std::iter::repeat_n(fill, if fill == 0 { 0 } else { size as usize })), "f{}", model.number);
        }
    }
}

#[test]
fn live_units_stay_whole_and_removed_ones_leave_nothing() {
    for seed in 0..4 {
        let (mut pretend, mut random, mut live) = (Pretend::new(), fastrand::Rng::with_seed(seed), Vec::<Model>::new());
        for number in 0..300 {
            let chosen = random.choice(0..live.len());
            match (random.usize(..16), chosen) {
                (0, Some(index)) => {
                    let function = live[index].function;
                    live[index].code = link(&mut pretend, &mut random, function, SymbolRef { index: 1, ..function });
                }
                (roll, Some(index)) if roll < live.len() => {
                    let is_used = live.iter().any(|other| other.callee == Some(live[index].number));
                    assert_eq!(pretend.remove(&[live[index].function.unit]).is_err(), is_used);
                    if !is_used {
                        live.remove(index);
                    }
                }
                _ => {
                    let callee = chosen.filter(|_| random.bool()).map(|index| live[index].number);
                    live.push(add(&mut pretend, &mut random, number, callee));
                }
            }
            check(&pretend, &live);
        }
        pretend.remove(&live.iter().map(|model| model.function.unit).collect::<Vec<_>>()).unwrap();
        let arenas = handshake().arenas;
        assert_eq!(pretend.host.memory.range(arenas.data.start.0..arenas.zero.end().0).count(), 0, "seed {seed}");
        // One block of trampolines and one of stubs stay.
        assert!(pretend.host.memory.range(arenas.code.start.0..arenas.code.end().0).count() < 2048, "seed {seed}");
        assert_eq!(pretend.linker.program().exports().count() + pretend.linker.program().unfound().count(), 1);
    }
}

#[test]
fn rounds_with_new_names_use_the_same_ids_and_addresses() {
    let mut pretend = Pretend::new();
    let mut round = |number| {
        let model = add(&mut pretend, &mut fastrand::Rng::with_seed(0), number, None);
        let trampoline = pretend.linker.trampoline(model.function);
        pretend.remove(&[model.function.unit]).unwrap();
        (model.function, trampoline, model.code, model.variables.iter().map(|variable| variable.0).collect::<Vec<_>>())
    };
    round(0);
    let first = round(1);
    (2..200).for_each(|number| assert_eq!(round(number), first));
}
