; error: 2:1: in function @f: a function's body needs at least one block
define void @f() {
}

; error: 3:1: in function @f: the block before this does not end with a terminator such as `ret` or `br`
define void @f() {
  %a = add i32 1, 1
}

; error: 3:1: in function @f: the block before this does not end with a terminator such as `ret` or `br`
define void @f() {
  %a = add i32 1, 1
add:
  ret void
}

; error: 2:8: in function @f: expected an instruction, found `plus`
define void @f() {
  %a = plus i32 1, 1
  ret void
}

; error: 2:13: in function @f: expected a comparison such as `eq` or `slt`, found `lt`
define void @f() {
  %a = icmp lt i32 1, 1
  ret void
}

; error: 2:19: in function @f: expected a value, found `i32`
define void @f() {
  %a = add i32 1, i32 1
  ret void
}

; error: 2:17: in function @f: expected `,`, found `null`
define void @f() {
  %a = load ptr null
  ret void
}

; error: 2:31: in function @f: an alignment must be a power of two, up to 2^32
define void @f() {
  store i8 0, ptr null, align 3
  ret void
}

; error: 2:33: in function @f: an atomic load or store must state its alignment
define void @f() {
  %a = load atomic i8, ptr null acquire
  ret void
}

; error: 2:40: in function @f: `release` cannot be the ordering of a `cmpxchg` that fails
define void @f() {
  cmpxchg ptr null, i8 0, i8 1 seq_cst release
  ret void
}

; error: 2:30: in function @f: `{ i8 }` has no member 1
define void @f() {
  extractvalue { i8 } undef, 1
  ret void
}

; error: 2:18: in function @f: expected a vector, found `i8`
define void @f() {
  extractelement i8 0, i8 0
  ret void
}

; error: 2:49: in function @f: a shuffle's mask must be a vector of `i32` below 4
define void @f() {
  shufflevector <2 x i8> undef, <2 x i8> undef, <1 x i32> <i32 4>
  ret void
}

; error: 2:18: in function @f: the number of arguments is 0, but `void (i8)` takes 1
define void @f() {
  call void (i8) @f()
  ret void
}

; error: 2:21: in function @f: expected the type `i8`, found `i16`
define void @f() {
  call void (i8) @f(i16 0)
  ret void
}

; error: 2:13: in function @f: only a `musttail` call can pass `...` on
define void @f() {
  call void @f(...)
  ret void
}

; error: 2:6: in function @f: expected a type, but no type is named `%a`
define void @f() {
  br %a
}

; error: 2:12: in function @f: expected a type, found `exact`
define i8 @f(i8 %x) {
  %y = add exact i8 %x, 1
  ret i8 %y
}

; error: 2:13: in function @f: expected a type, found `nneg`
define i16 @f(i8 %x) {
  %y = sext nneg i8 %x to i16
  ret i16 %y
}
