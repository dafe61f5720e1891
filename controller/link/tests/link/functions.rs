//! Stubs, calls that follow their callee, and targets that are far away or missing.

use farjit_link::Binding::*;
use farjit_link::Version::*;
use farjit_link::*;
use farjit_protocol::RemoteAddr;

use crate::pretend::*;

#[test]
fn a_function_keeps_its_address_through_every_version() {
    let mut pretend = Pretend::new();
    let [other, f] = pretend.module([function("other", Local), Declaration { align: 256, ..function("f", Global) }]);
    pretend.load();
    pretend.address(other);
    let stub = pretend.address(f);
    assert_eq!(stub.0 % 256, 0);
    let trampoline = pretend.trampoline(stub);
    assert!(matches!(pretend.linker.callback(trampoline), Some(Callback::Compile(symbol)) if symbol == f));
    for version in [Provisional, Final] {
        let code = pretend.link(f, &code(&[]), version);
        assert_eq!((pretend.address(f), pretend.follow(stub), pretend.answer(trampoline)), (stub, code, code));
    }
}

#[test]
fn calls_follow_their_callee_unless_their_field_straddles_a_word() {
    let mut pretend = Pretend::new();
    let [caller, late_caller, callee] = pretend.module(["caller", "late", "callee"].map(|name| function(name, Local)));
    pretend.load();
    let calls = code(&[call(callee); 8]);
    let start = pretend.link(caller, &calls, Provisional);
    let stub = pretend.address(callee);
    let targets = |pretend: &Pretend, start: RemoteAddr| {
        [0, 1, 2, 3, 4, 5, 6, 7].map(|n| pretend.operand(start.offset(5 * n), 5))
    };
    assert_eq!(targets(&pretend, start), [stub; 8]);
    for version in [Provisional, Final] {
        let code = pretend.link(callee, &code(&[]), version);
        assert_eq!(targets(&pretend, start), [code, stub, code, code, stub, code, stub, code]);
    }
    let start = pretend.link(late_caller, &calls, Provisional);
    assert_eq!(targets(&pretend, start), [pretend.linker.code(callee).unwrap(); 8]);
}

#[test]
fn recursive_calls_go_straight_to_the_latest_code() {
    let mut pretend = Pretend::new();
    let [f] = pretend.module([function("f", Global)]);
    pretend.load();
    let first = pretend.link(f, &code(&[call(f)]), Provisional);
    assert_eq!(pretend.operand(first, 5), first);
    let last = pretend.link(f, &code(&[call(f); 2]), Final);
    assert_eq!([first, last, last.offset(5)].map(|at| pretend.operand(at, 5)), [last; 3]);
}

#[test]
fn speculative_code_is_reached_through_the_trampoline_until_activated() {
    let mut pretend = Pretend::new();
    let [caller, callee] = pretend.module([function("caller", Local), function("callee", Local)]);
    pretend.load();
    let callee_code = pretend.link(callee, &code(&[]), Speculative);
    let site = pretend.link(caller, &code(&[call(callee)]), Provisional);
    assert_eq!(pretend.answer(pretend.trampoline(pretend.operand(site, 5))), callee_code);
    pretend.batch(|linker, _, writes| linker.activate(callee, writes));
    assert_eq!(pretend.operand(site, 5), callee_code);
}

#[test]
fn far_targets_share_a_veneer_and_a_slot_and_near_ones_need_neither() {
    let mut pretend = Pretend::new();
    let [f, far, near, absent] = pretend.module([
        function("f", Global),
        function("far", Undefined),
        function("near", Undefined),
        function("absent", WeakUndefined),
    ]);
    pretend.load();
    let calls = pretend.link(f, &code(&[call(far), call(far), call(near)]), Provisional);
    let [first, second, third] = [0, 5, 10].map(|offset| pretend.operand(calls.offset(offset), 5));
    assert_eq!((pretend.follow(first), second, third), (FAR, first, NEAR));

    let loads = pretend.link(f, &code(&[far, far, near, absent].map(load_address)), Provisional);
    let [first, second, third, fourth] = [0, 7, 14, 21].map(|offset| pretend.operand(loads.offset(offset), 7));
    assert_eq!((pretend.word(first), second, third, pretend.word(fourth)), (FAR, first, NEAR, RemoteAddr(0)));
    assert_eq!([1, 15, 22].map(|offset| pretend.bytes(loads.offset(offset))), [[0x8b], [0x8d], [0x8b]]);
}

#[test]
fn a_missing_function_is_reported_when_called_and_missing_data_when_linked() {
    let mut pretend = Pretend::new();
    let [f, gone, gone_data] =
        pretend.module([function("f", Global), function("gone", Undefined), variable("lost", Undefined, WRITABLE, 0)]);
    pretend.load();
    let start = pretend.link(f, &code(&[call(gone), load_address(gone)]), Provisional);
    for target in [pretend.operand(start, 5), pretend.operand(start, 12)] {
        assert!(pretend.trap(target).starts_with("a.ll: undefined symbol `gone`, needed by `f`"));
    }
    let error = pretend.try_link(f, &code(&[load_address(gone_data)]), Final).unwrap_err();
    assert!(error.to_string().starts_with("a.ll: undefined symbol `lost`, needed by `f`"));
    assert_eq!(pretend.linker.code(f), Some(start));
}

#[test]
fn only_trampolines_without_code_are_failed() {
    let mut pretend = Pretend::new();
    let [linked, waiting] = pretend.module([function("linked", Local), function("waiting", Local)]);
    pretend.load();
    let start = pretend.link(linked, &code(&[call(waiting)]), Speculative);
    pretend.batch(|linker, _, writes| linker.fail_unanswered(writes));
    let answers = [linked, waiting].map(|function| pretend.answer(pretend.linker.trampoline(function).unwrap()));
    assert_eq!(answers, [start, handshake().lazy_calls.error_handler]);
}

#[test]
fn an_extra_artifact_has_its_sections_placed_and_its_frames_listed() {
    let mut pretend = Pretend::new();
    let [f] = pretend.module([function("f", Global)]);
    pretend.load();
    let to_section = |offset, index| Relocation {
        offset,
        kind: RelocationKind::Relative32,
        target: Target::Section(index),
        addend: 0,
    };
    let cie = b"\x10\0\0\0\0\0\0\0\x01zR\0\x01\x78\x10\x01\x1b\0\0\0";
    let fde = b"\x10\0\0\0\x18\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0";
    let sections = vec![
        Section::new(SectionKind::Code, 16, vec![0; 8], vec![to_section(0, 1)]),
        Section::zeroed(SectionKind::Counters, 4, 4),
        Section::new(SectionKind::Unwind, 4, [*cie, *fde].concat(), vec![to_section(28, 0)]),
    ];
    let artifact = Artifact { sections, ..Artifact::default() };
    let linked = pretend.batch(|linker, host, writes| linker.link_extra(f, &artifact, host, writes)).unwrap();
    assert_eq!(linked.sections[1], handshake().arenas.counters.start);
    assert_eq!(linked.entry().offset(pretend.int(linked.entry()) as u64), linked.sections[1]);
    assert_eq!((pretend.frame_extent(linked.entry()), pretend.linker.code(f)), (Some((linked.entry(), 8)), None));
}

#[test]
fn an_inconsistent_artifact_is_an_error() {
    let mut pretend = Pretend::new();
    let [f] = pretend.module([function("f", Global)]);
    pretend.load();
    let damages: [fn(&mut Artifact); 6] = [
        |artifact| artifact.sections.clear(),
        |artifact| artifact.symbols.clear(),
        |artifact| artifact.symbols[0].index = 9,
        |artifact| artifact.sections[0].align = 0,
        |artifact| artifact.sections[0].size = u64::MAX,
        |artifact| artifact.sections[0].relocations[0].offset = 3,
    ];
    for damage in damages {
        let mut artifact = code(&[call(f)]);
        damage(&mut artifact);
        assert!(pretend.try_link(f, &artifact, Final).is_err());
    }
}
