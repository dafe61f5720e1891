; error: 2:16: in function @f: the value `%b` is not defined
define void @f() {
  %a = add i32 %b, 1
  ret void
}

; error: 2:12: in function @f: the label `%nowhere` is not defined
define void @f() {
  br label %nowhere
}

; error: 2:13: in function @f: `@g` is neither defined nor declared
define void @f() {
  call void @g()
  ret void
}

; error: 3:3: in function @f: `%a` is defined twice
define void @f() {
  %a = add i32 1, 1
  %a = add i32 2, 2
  ret void
}

; error: 4:1: in function @f: `a` is defined twice
define void @f() {
a:
  br label %a
a:
  ret void
}

; error: 1:28: in function @f: `%a` is defined twice
define void @f(i32 %a, i32 %a) {
  ret void
}

; error: 2:16: in function @f: `%"a b"` has type `i32`, but is used as `i64`
define void @f(i32 %"a b") {
  %b = add i64 %"a b", 1
  ret void
}

; error: 2:12: in function @f: `%a` has type `i32`, but is used as `label`
define void @f(i32 %a) {
  br label %a
}

; error: 3:3: in function @f: `%b` is defined as `i64` here, but was used as `i32` before
define void @f() {
  %a = add i32 %b, 1
  %b = add i64 1, 1
  ret void
}

; error: 2:16: in function @f: `%1` has type `i64`, but is used as `i32`
define void @f() {
  %a = add i32 %1, 1
  add i64 1, 1
  ret void
}

; error: 3:15: in function @f: `%b` is used as `i8` here, but was used as `i32` before
define void @f() {
  %a = add i32 %b, 1
  %c = add i8 %b, 1
  ret void
}

; error: 2:3: in function @f: `%1` is out of order: the next free number is 2 (numbers must rise, and whatever has no name takes one too)
define void @f(i32) {
  %1 = add i32 %0, 1
  ret void
}

; error: 3:1: in function @f: `0` is out of order: the next free number is 1 (numbers must rise, and whatever has no name takes one too)
define void @f() {
  br label %0
0:
  ret void
}

; error: 2:3: in function @f: `%a` names an instruction that gives no value
define void @f() {
  %a = call void @f()
  ret void
}

; error: 2:4: in function @f: this number is too large
define void @f() {
  %4294967296 = add i32 1, 1
  ret void
}

; error: 2:13: `@f` already appears on line 1
declare void @f()
define void @f() {
  ret void
}

; error: 2:1: `@0` is out of order: the next free number is 2 (numbers must rise, and whatever has no name takes one too)
@1 = global i8 0
@0 = global i8 0

; error: 1:17: in @a: `@b` is neither defined nor declared
@a = global ptr @b

; error: 1:17: in @a: `@a` has type `ptr`, but is used as `i32`
@a = global i32 @a

; error: 1:19: the comdat `$a` is not defined
@a = global i8 0, comdat

; error: 2:1: `$c` is defined twice
$c = comdat any
$c = comdat any

; error: 2:1: `!0` is defined twice
!0 = !{}
!0 = !{}

; error: 2:18: in function @f: the metadata `!7` is not defined
define void @f() {
  ret void, !dbg !7
}

; error: 1:34: in @a: `%b` is not a label in `@f`
@a = global ptr blockaddress(@f, %b)
define void @f() {
  ret void
}

; error: 1:2: a name cannot hold a NUL byte
@"a\00" = global i8 0

; error: 1:13: `@llvm.trap` cannot be defined: `llvm.` begins the names of intrinsics
define void @llvm.trap() {
  ret void
}
