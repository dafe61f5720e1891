//! Stubs, trampolines, the resolver and the mailbox.

use farjit_protocol::{CpuFeatures, Event};

use crate::harness::{Pair, eventually, with_each_supervisor};

#[test]
fn a_first_call_waits_for_its_answer_and_a_bound_stub_asks_no_more() {
    with_each_supervisor(|mut pair| {
        let (stub, trampoline) = pair.lazy_function();
        let double = code!(pair, [], "lea eax, [rdi + rdi]; ret");
        let main = code!(
            pair,
            [double = stub.address],
            r"
            push rax; mov edi, 5; call [rip + \double]; mov edi, eax; call [rip + \double]; pop rcx; ret"
        );
        pair.start(main);
        pair.expect(Event::Demand(trampoline.id));
        pair.write(|_, writes| stub.bind(double, writes));
        pair.answer(trampoline, double);
        pair.expect_exit(20);
    });
}

#[test]
fn a_stub_reaches_a_function_at_any_distance() {
    let mut pair = Pair::local();
    let (stub, _) = pair.lazy_function();
    let (near, far) = (code!(pair, [], "ud2"), pair.handshake.lazy_calls.error_handler);
    assert!(far.0.abs_diff(stub.address.0) > 1 << 31);
    pair.write(|_, writes| [near, far].map(|target| stub.bind(target, writes)));
    pair.start(stub.address);
    pair.expect_exit(1);
}

#[test]
fn code_compiled_ahead_reports_its_first_entry_once_without_waiting() {
    with_each_supervisor(|mut pair| {
        let (stub, trampoline) = pair.lazy_function();
        let increment = code!(pair, [], "inc eax; ret");
        pair.answer(trampoline, increment);
        let main = code!(
            pair,
            [increment = stub.address],
            r"
            xor eax, eax; .rept 7; call [rip + \increment]; .endr; ret"
        );
        pair.start(main);
        pair.supervisor.wait().unwrap();
        pair.expect(Event::Entered(trampoline.id));
        pair.expect_exit(7);
    });
}

#[test]
fn a_first_call_and_a_hot_notice_keep_registers_errno_and_rounding() {
    let mut pair = Pair::local();
    assert!(pair.handshake.target.features.contains(CpuFeatures::AVX2), "this test needs AVX2");
    let (stub, trampoline) = pair.lazy_function();
    let record = code!(
        pair,
        [results = pair.results(), __errno_location],
        r"
        .irp register, r15, r14, r13, r12, r11, r10, r9, r8, rbp, rdi, rsi, rdx, rcx, rbx, rax; push \register; .endr
        mov rdi, [rip + \results]; mov rsi, rsp; mov ecx, 15; rep movsq; mov rbx, rdi
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15; vmovdqu [rbx + 32 * \n], ymm\n; .endr
        stmxcsr [rbx + 512]
        call [rip + \__errno_location]; mov eax, [rax]; mov [rbx + 520], eax
        xor edi, edi; mov eax, 231; syscall"
    );
    let main = code!(
        pair,
        [record = stub.address, hot = pair.symbol("farjit.hot"), __errno_location],
        r"
        push 0x7f80; ldmxcsr [rsp]
        call [rip + \__errno_location]; mov dword ptr [rax], 4321
        .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15
        mov eax, 100 + \n; vmovq xmm\n, rax; vpbroadcastq ymm\n, xmm\n
        .endr
        .irp register, rbx, rcx, rdx, rsi, rdi, rbp, r8, r9, r10, r11, r12, r13, r14, r15
        inc eax; mov \register, rax
        .endr
        call [rip + \hot]; add eax, 114; call [rip + \record]"
    );
    pair.start(main);
    let mut events = [pair.supervisor.next(), pair.supervisor.next()];
    events.sort_by_key(|event| matches!(event, Some(Event::Demand(_))));
    assert_eq!(events, [Some(Event::Hot(farjit_protocol::RemoteAddr(120))), Some(Event::Demand(trampoline.id))]);
    // Long enough that the executor's wait times out, which would set `errno` in the C library.
    std::thread::sleep(std::time::Duration::from_millis(300));
    pair.answer(trampoline, record);
    pair.expect_exit(0);
    let expected: Vec<u64> = (115..130).chain((100..116).flat_map(|lane| [lane; 4])).chain([0x7f80, 4321]).collect();
    assert_eq!((0..81).map(|index| pair.result(index)).collect::<Vec<_>>(), expected);
}

#[test]
fn hot_notices_say_when_the_mailbox_is_full_and_demands_go_first() {
    let mut pair = Pair::local();
    let (stub, trampoline) = pair.lazy_function();
    let main = code!(
        pair,
        [hot = pair.symbol("farjit.hot"), results = pair.results(), next = stub.address],
        r"
        xor edi, edi
        2: inc edi; call [rip + \hot]; test eax, eax; jnz 2b
        mov rax, [rip + \results]; mov [rax], rdi; jmp [rip + \next]"
    );
    pair.start(main);
    eventually(|| pair.result(0) != 0);
    eventually(|| std::fs::read_to_string(format!("/proc/{}/stat", pair.handshake.pid)).unwrap().contains(") S "));
    pair.expect(Event::Demand(trampoline.id));
    for token in 1..pair.result(0) {
        assert_eq!(pair.supervisor.try_next(), Some(Event::Hot(farjit_protocol::RemoteAddr(token))));
    }
    assert_eq!(pair.supervisor.try_next(), None);
}

#[test]
fn one_answer_frees_more_racing_threads_with_tiny_stacks_than_the_mailbox_has_slots() {
    const THREADS: u64 = 300;
    with_each_supervisor(|mut pair| {
        let (stub, trampoline) = pair.lazy_function();
        let count =
            code!(pair, [results = pair.results()], r"mov rax, [rip + \results]; lock inc qword ptr [rax]; ret");
        let main = code!(
            pair,
            [work = stub.address, pthread_attr_init, pthread_attr_setstacksize, pthread_create, pthread_exit],
            r"
            sub rsp, 136; mov rdi, rsp; call [rip + \pthread_attr_init]
            mov rdi, rsp; mov esi, 16384; call [rip + \pthread_attr_setstacksize]
            mov ebx, 300
            2: lea rdi, [rsp + 128]; mov rsi, rsp; mov rdx, [rip + \work]; call [rip + \pthread_create]; dec ebx; jnz 2b
            call [rip + \pthread_exit]"
        );
        pair.start(main);
        eventually(|| {
            std::fs::read_dir(format!("/proc/{}/task", pair.handshake.pid)).unwrap().count() as u64 > THREADS
        });
        for _ in 0..THREADS {
            pair.expect(Event::Demand(trampoline.id));
        }
        pair.answer(trampoline, count);
        pair.expect_exit(0);
        assert_eq!(pair.result(0), THREADS);
    });
}

#[test]
fn a_signal_handler_can_make_a_first_call_while_its_thread_waits_for_another() {
    with_each_supervisor(|mut pair| {
        let [(outer, outer_trampoline), (inner, inner_trampoline)] = [(); 2].map(|()| pair.lazy_function());
        let store = code!(pair, [results = pair.results()], r"mov rax, [rip + \results]; mov [rax], edi; ret");
        let load = code!(pair, [results = pair.results()], r"mov rax, [rip + \results]; mov eax, [rax]; ret");
        let main = code!(
            pair,
            [signal, inner = inner.address, outer = outer.address],
            r"
            push rax; mov edi, 10; mov rsi, [rip + \inner]; call [rip + \signal]; pop rax; jmp [rip + \outer]"
        );
        pair.start(main);
        pair.expect(Event::Demand(outer_trampoline.id));
        pair.supervisor.signal(10).unwrap();
        pair.expect(Event::Demand(inner_trampoline.id));
        pair.answer(outer_trampoline, load);
        pair.answer(inner_trampoline, store);
        pair.expect_exit(10);
    });
}

#[test]
fn a_failed_call_flushes_output_and_ends_with_status_1() {
    with_each_supervisor(|mut pair| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = pair.constant(format!("{}\0", file.path().display()).as_bytes());
        let (stub, trampoline) = pair.lazy_function();
        let main = code!(
            pair,
            [path = path, creat, dup2, putchar, missing = stub.address],
            r"
            push rax; mov rdi, [rip + \path]; call [rip + \creat]; mov edi, eax; mov esi, 1; call [rip + \dup2]
            mov edi, 120; call [rip + \putchar]; call [rip + \missing]; ud2"
        );
        pair.start(main);
        pair.expect(Event::Demand(trampoline.id));
        pair.write(|pair, writes| pair.handshake.lazy_calls.fail(trampoline.id, writes));
        pair.expect_exit(1);
        assert_eq!(std::fs::read(file.path()).unwrap(), b"x");
    });
}

#[test]
fn a_released_trampoline_is_used_again_with_no_answer() {
    with_each_supervisor(|mut pair| {
        let [(_, reused), (_, pause)] = [(); 2].map(|()| pair.lazy_function());
        let [one, ten, nothing] =
            [code!(pair, [], "inc eax; ret"), code!(pair, [], "add eax, 10; ret"), code!(pair, [], "ret")];
        let main = code!(
            pair,
            [reused = reused.address, quiet = pause.address],
            r"
            xor eax, eax; call [rip + \reused]; call [rip + \quiet]; jmp [rip + \reused]"
        );
        pair.answer(reused, one);
        assert!((0..250).all(|_| pair.lazy_function().1.id != reused.id));
        pair.start(main);
        let events = [pair.supervisor.next(), pair.supervisor.next()];
        assert!(events.contains(&Some(Event::Entered(reused.id))) && events.contains(&Some(Event::Demand(pause.id))));

        pair.write(|pair, writes| pair.trampolines.release(reused, writes));
        assert_eq!(pair.lazy_function().1, reused);
        pair.answer(pause, nothing);
        pair.expect(Event::Demand(reused.id));
        pair.answer(reused, ten);
        pair.expect_exit(11);
    });
}

#[test]
fn several_controller_threads_serve_a_long_chain_of_first_calls() {
    with_each_supervisor(|mut pair| {
        let stubs: Vec<_> = (0..2000).map(|_| pair.lazy_function().0.address.0.to_le_bytes()).collect();
        let table = pair.constant(stubs.as_flattened());
        let increment = code!(pair, [], "inc eax; ret");
        let main = code!(
            pair,
            [table = table],
            r"
            xor eax, eax; mov rcx, [rip + \table]
            2: call [rcx + 8 * rax]; cmp eax, 2000; jne 2b; ret"
        );
        pair.start(main);
        let serve = || {
            let mut served = 0;
            while let Some(Event::Demand(id)) = pair.supervisor.next() {
                let mut writes = farjit_protocol::Writes::default();
                pair.handshake.lazy_calls.answer(id, increment, &mut writes);
                pair.supervisor.write(&writes).unwrap();
                served += 1;
            }
            served
        };
        let served =
            std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(serve)).map(|thread| thread.join().unwrap()));
        assert_eq!(served.iter().sum::<u32>(), 2000);
        pair.expect_exit((2000 % 256) as u8);
    });
}
