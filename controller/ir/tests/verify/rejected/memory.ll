%opaque = type opaque

; error: the address is `i64`, but must be a pointer
define void @f() {
  %r = load i8, i64 0 ; here
  unreachable
}

; error: the address is `<2 x ptr>`, but must be a pointer
define void @f() {
  store i8 0, <2 x ptr> undef ; here
  unreachable
}

; error: the value is `opaque`, but must be a type with a size
define void @f() {
  %r = load %opaque, ptr null, align 1 ; here
  unreachable
}

; error: the allocated type is `opaque`, but must be a type with a size
define void @f() {
  %r = alloca %opaque, align 1 ; here
  unreachable
}

; error: the count is `float`, but must be an integer
define void @f() {
  %r = alloca i8, float 1.0 ; here
  unreachable
}

; error: the base is `i64`, but must be a pointer
define void @f() {
  %r = getelementptr i8, i64 0, i64 0 ; here
  unreachable
}

; error: an index is `ptr`, but must be an integer
define void @f() {
  %r = getelementptr i8, ptr null, ptr null ; here
  unreachable
}

; error: the indexed type is `opaque`, but must be a type with a size
define void @f() {
  %r = getelementptr %opaque, ptr null, i64 1 ; here
  unreachable
}

; error: too many indices: `i8` has no members
define void @f() {
  %r = getelementptr i8, ptr null, i64 0, i64 0 ; here
  unreachable
}

; error: an index into a struct must be a constant `i32`
define void @f(i32 %a) {
  %r = getelementptr { i8 }, ptr null, i64 0, i32 %a ; here
  unreachable
}

; error: an index into a struct must be a constant `i32`
define void @f() {
  %r = getelementptr { i8 }, ptr null, i64 0, i64 0 ; here
  unreachable
}

; error: an index into a struct must be a constant `i32`
define void @f() {
  %r = getelementptr { i8, i8 }, ptr null, i64 0, <2 x i32> <i32 0, i32 1> ; here
  unreachable
}

; error: `{ i8 }` has no member 1
define void @f() {
  %r = getelementptr { i8 }, ptr null, i64 0, i32 1 ; here
  unreachable
}

; error: an index has 4 lanes, but an earlier operand has 2
define void @f() {
  %r = getelementptr i8, <2 x ptr> undef, <4 x i64> undef ; here
  unreachable
}

; error: `{ i8 }` has no member 2
define void @f() {
  store i8 0, ptr getelementptr ({ i8 }, ptr @f, i64 0, i32 2) ; here
  unreachable
}

; error: a load cannot be `release`
define void @f() {
  %r = load atomic i8, ptr null release, align 1 ; here
  unreachable
}

; error: a store cannot be `acq_rel`
define void @f() {
  store atomic i8 0, ptr null acq_rel, align 1 ; here
  unreachable
}

; error: the atomic value is `i24`, but must be a number or pointer whose bytes are a power of two
define void @f() {
  store atomic i24 0, ptr null seq_cst, align 4 ; here
  unreachable
}

; error: the atomic value is `{ i8 }`, but must be a number or pointer whose bytes are a power of two
define void @f() {
  %r = load atomic { i8 }, ptr null seq_cst, align 4 ; here
  unreachable
}

; error: a fence cannot be `monotonic`
define void @f() {
  fence monotonic ; here
  unreachable
}

; error: the operand is `float`, but must be an integer or a pointer
define void @f() {
  %r = cmpxchg ptr null, float 0.0, float 0.0 seq_cst seq_cst ; here
  unreachable
}

; error: the second operand is `i16`, but must be `i8`
define void @f() {
  %r = cmpxchg ptr null, i8 0, i16 0 seq_cst seq_cst ; here
  unreachable
}

; error: an atomic update cannot be `unordered`
define void @f() {
  %r = atomicrmw add ptr null, i8 0 unordered ; here
  unreachable
}

; error: the operand is `float`, but must be an integer
define void @f() {
  %r = atomicrmw add ptr null, float 0.0 seq_cst ; here
  unreachable
}

; error: the operand is `i32`, but must be a floating-point number
define void @f() {
  %r = atomicrmw fadd ptr null, i32 0 seq_cst ; here
  unreachable
}
