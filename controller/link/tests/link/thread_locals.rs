//! Thread-locals in the static reserve, past it, and in libraries.

use farjit_link::Binding::*;
use farjit_link::*;
use farjit_protocol::Request;

use crate::pretend::*;

const INITIALIZED: SymbolKind = SymbolKind::ThreadLocal { zeroed: false };
const READ_THREAD_POINTER: [u8; 9] = [0x64, 0x48, 0x8b, 0x04, 0x25, 0, 0, 0, 0];

#[test]
fn small_ones_are_static_and_the_rest_go_through_tls_get_addr() {
    let mut pretend = Pretend::new();
    let [f, _, small, big, imported] = pretend.module([
        function("f", Global),
        variable("zero", Local, SymbolKind::ThreadLocal { zeroed: true }, 8),
        variable("small", Local, INITIALIZED, 8),
        variable("big", Local, INITIALIZED, 1000),
        variable("imported", Undefined, INITIALIZED, 0),
    ]);
    pretend.host.variables.extend([(small, pointers(&[f])), (big, data(b"first value"))]);
    pretend.load();
    assert_eq!(
        [small, big, imported].map(|symbol| pretend.linker.has_fixed_thread_offset(symbol)),
        [true, false, false]
    );
    let bytes = [[0; 8], pretend.address(f).0.to_le_bytes()].concat();
    assert!(pretend.host.requests.contains(&Request::InitThreadLocals { offset: 0, bytes }));
    let is_library =
        |request: &Request| matches!(request, Request::LoadImage(image) if image.ends_with(b"first value"));
    assert!(pretend.host.requests.iter().any(is_library));

    let initial_exec = |symbol| (&[0x48, 0x8b, 0x05][..], RelocationKind::GotThreadOffset32, symbol);
    let dynamic = |symbol| (&[0x48, 0x8d, 0x3d][..], RelocationKind::TlsGeneralDynamic32, symbol);
    let start =
        pretend.link(f, &code(&[initial_exec(small), dynamic(small), dynamic(big), dynamic(imported)]), Version::Final);
    assert_eq!(pretend.word(pretend.operand(start, 7)).0 as i64, RESERVE_OFFSET + 8);
    let arguments = [14, 21, 28].map(|end| [0, 8].map(|half| pretend.word(pretend.operand(start, end).offset(half)).0));
    assert_eq!(arguments, [[1, 40], [7, 16], [7, 16]]);
    let error = pretend.try_link(f, &code(&[initial_exec(big)]), Version::Final).unwrap_err().to_string();
    assert!(error.contains("`big`") && error.contains("-fPIC"), "{error}");
}

const MODELS: &str = r#"
    general: .byte 0x66; lea x@tlsgd(%rip), %rdi; .byte 0x66, 0x66, 0x48; call __tls_get_addr@PLT
    local: lea x@tlsld(%rip), %rdi; call __tls_get_addr@PLT
    offset: lea x@dtpoff(%rax), %rax
    descriptor: lea x@tlsdesc(%rip), %rax; call *x@tlscall(%rax)
    .section .tdata,"awT",@progbits
    .quad 1
    x: .quad 2
"#;

#[test]
fn an_objects_static_thread_locals_need_no_call() {
    let mut pretend = Pretend::new();
    let unit = pretend.object(&format!("exec: mov %fs:x@tpoff, %eax\n{MODELS}"));
    pretend.load();
    let [exec, general, local, offset, descriptor] =
        ["exec", "general", "local", "offset", "descriptor"].map(|name| pretend.label(unit, name));
    assert_eq!([general, local.offset(3)].map(|at| pretend.bytes(at)), [READ_THREAD_POINTER; 2]);
    let fields = [exec.offset(4), general.offset(12), offset.offset(3), pretend.operand(descriptor, 7).offset(8)];
    assert_eq!(fields.map(|at| pretend.int(at)), [RESERVE_OFFSET + 8; 4]);
}

#[test]
fn an_objects_large_thread_locals_keep_their_calls() {
    let mut pretend = Pretend::new();
    let unit = pretend.object(&format!("{MODELS}\n.zero 1000"));
    pretend.load();
    let [general, local, offset, descriptor] =
        ["general", "local", "offset", "descriptor"].map(|name| pretend.label(unit, name));
    let arguments = [pretend.operand(general, 8), pretend.operand(local, 7), pretend.operand(descriptor, 7).offset(8)];
    assert_eq!(arguments.map(|at| [pretend.word(at).0, pretend.word(at.offset(8)).0]), [[7, 24], [7, 16], [7, 24]]);
    assert_eq!((pretend.follow(pretend.operand(general, 16)), pretend.int(offset.offset(3))), (FAR, 8));
}

#[test]
fn zeroed_ones_take_no_room_in_the_library_whatever_follows_them() {
    let mut pretend = Pretend::new();
    pretend.object(".section .tbss,\"awT\",@nobits\n.zero 1000000000\n.section .tdata,\"awT\",@progbits\n.quad 1");
    let [_, after] = pretend.module([
        variable("zeros", Local, SymbolKind::ThreadLocal { zeroed: true }, 1 << 20),
        variable("after", Local, INITIALIZED, 1000),
    ]);
    pretend.host.variables.insert(after, data(b"first value"));
    pretend.load();
    let is_small = |request: &Request| matches!(request, Request::LoadImage(image) if image.len() < 2000);
    assert!(pretend.host.requests.iter().any(is_small));
}

#[test]
fn a_huge_image_is_refused() {
    let mut pretend = Pretend::new();
    pretend.module([variable("huge", Local, INITIALIZED, 1 << 29), variable("after", Local, INITIALIZED, 1000)]);
    assert!(matches!(pretend.try_load(), Err(Error::Full("thread-locals"))));
}
