//! Moves x86-64 argument and result registers to and from memory, for calls in both directions.

use std::arch::naked_asm;
use std::mem::offset_of;

use super::{exceptions, service};

#[repr(C)]
pub(super) struct ArgumentRegisters {
    pub(super) integers: [u64; 6],
    pub(super) floats: [u64; 8],
}

#[derive(Default)]
#[repr(C)]
pub(super) struct ResultRegisters {
    pub(super) integers: [u64; 2],
    pub(super) floats: [u64; 2],
}

/// Calls a C function, which may be variadic. Gives null, or the exception that left it.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn call(
    function: u64,
    registers: &ArgumentRegisters,
    stack: *const u64,
    stack_words: usize,
    results: &mut ResultRegisters,
) -> *mut exceptions::Header {
    naked_asm!(
        ".cfi_startproc",
        ".cfi_personality 0x1b, {personality}",
        // The language-specific data is the landing pad itself.
        ".cfi_lsda 0x1b, .Lfarjit_call_landing",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push r8",
        "test cl, 1",
        "jnz 2f",
        "push rax",
        "2:",
        "jrcxz 3f",
        "dec rcx",
        "push qword ptr [rdx + 8 * rcx]",
        "jmp 2b",
        "3:",
        "mov r11, rdi",
        "mov rax, rsi",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
        "movq xmm\\n, qword ptr [rax + {floats} + 8 * \\n]",
        ".endr",
        "mov rdi, qword ptr [rax]",
        "mov rsi, qword ptr [rax + 8]",
        "mov rdx, qword ptr [rax + 16]",
        "mov rcx, qword ptr [rax + 24]",
        "mov r8, qword ptr [rax + 32]",
        "mov r9, qword ptr [rax + 40]",
        "mov eax, 8",
        "call r11",
        "mov rcx, qword ptr [rbp - 8]",
        "mov qword ptr [rcx], rax",
        "mov qword ptr [rcx + 8], rdx",
        "movq qword ptr [rcx + 16], xmm0",
        "movq qword ptr [rcx + 24], xmm1",
        "xor eax, eax",
        ".Lfarjit_call_landing:",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        personality = sym exceptions::personality,
        floats = const offset_of!(ArgumentRegisters, floats),
    )
}

/// `farjit.host`: entered from a host stub, with the function's number in the low half of `r11`, and the count of
/// words on the stack in the high half.
#[unsafe(naked)]
pub(super) unsafe extern "C" fn host_entry() {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        ".rept 4",
        "push 0",
        ".endr",
        ".irp n, 7, 6, 5, 4, 3, 2, 1, 0",
        "movq rax, xmm\\n",
        "push rax",
        ".endr",
        ".irp register, r9, r8, rcx, rdx, rsi, rdi",
        "push \\register",
        ".endr",
        "mov rdi, rsp",
        "lea rsi, [rbp + 16]",
        "mov edx, r11d",
        "mov rcx, r11",
        "shr rcx, 32",
        "lea r8, [rbp - 32]",
        "call {call_back}",
        "test rax, rax",
        "jz 2f",
        "mov rdi, rax",
        "call qword ptr [rip + _Unwind_RaiseException@GOTPCREL]",
        "call qword ptr [rip + abort@GOTPCREL]",
        "2:",
        "mov rax, qword ptr [rbp - 32]",
        "mov rdx, qword ptr [rbp - 24]",
        "movq xmm0, qword ptr [rbp - 16]",
        "movq xmm1, qword ptr [rbp - 8]",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        call_back = sym service::call_back,
    )
}
