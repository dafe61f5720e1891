; error: 1:18: in function @f: this `{` is never closed
define void @f() {
  ret void

; error: 1:23: this string never ends
@a = global [1 x i8] c"a

; error: 1:18: expected a definition or declaration, such as `define` or `@name =`, found a comment that never ends
@a = global i8 0 /* b

; error: 1:13: this `(` is never closed
!0 = !DIFile(filename: "a"

; error: 1:6: expected `type` (an instruction can only stand inside a function), found `add`
%a = add i32 1, 1

; error: 2:1: `target` must come before every definition and declaration
@a = global i8 0
target triple = "x86_64"

; error: 2:1: expected a definition or declaration, such as `define` or `@name =`, found `}`
@a = global i8 0
}

; error: 1:6: expected `global`, `constant`, `alias` or `ifunc`, found `i8`
@a = i8 0

; error: 1:8: `extern_weak` cannot be the linkage of a function's definition
define extern_weak void @f() {
  ret void
}

; error: 1:6: `internal` cannot go with `hidden` or `protected`
@a = internal hidden global i8 0

; error: 1:19: expected a function attribute or `}`, found `speedy`
attributes #0 = { speedy }

; error: 1:19: expected a property such as `align` or `section`, found `aligned`
@a = global i8 0, aligned 4

; error: 1:13: expected a function's name such as `@main`, found `f`
define void f() {
  ret void
}

; error: 1:1: this is not LLVM IR, but looks like C or C++ source; compile it with `clang -S -emit-llvm`
#include <stdio.h>

; error: 2:1: this is not LLVM IR, but looks like C or C++ source; compile it with `clang -S -emit-llvm`
/* A program. */
int main() {}

; error: 1:1: this is not LLVM IR, but looks like Rust source; compile it with `rustc --emit=llvm-ir`
fn main() {}

; error: 1:1: expected LLVM IR, such as `define` or `@name =`, found `hello`
hello
