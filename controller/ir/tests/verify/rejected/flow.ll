declare void @g()

; error: the returned value is `i8`, but must be `void`
define void @f(i1 %c) {
  ret i8 0 ; here
}

; error: the returned value is `void`, but must be `i8`
define i8 @f() {
  ret void ; here
}

; error: the condition is `i8`, but must be `i1`
define void @f(i1 %c) {
  br i8 0, label %a, label %a ; here
a:
  ret void
}

; error: the entry block cannot be branched to
define void @f(i1 %c) {
entry:
  br label %a
a:
  br label %entry ; here
}

; error: two cases have the same value
define void @f(i1 %c) {
  switch i8 0, label %a [i8 -1, label %a i8 1, label %a i8 255, label %a] ; here
a:
  ret void
}

; error: two cases have the same value
define void @f(i1 %c) {
  switch i128 0, label %a [i128 -1, label %a i128 0, label %a i128 -1, label %a] ; here
a:
  ret void
}

; error: a case must be a constant integer
define void @f(i1 %c) {
  switch i1 %c, label %a [i1 undef, label %a] ; here
a:
  ret void
}

; error: a case is `i16`, but must be `i8`
define void @f(i1 %c) {
  switch i8 0, label %a [i16 0, label %a] ; here
a:
  ret void
}

; error: the value switched on is `ptr`, but must be an integer
define void @f(i1 %c) {
  switch ptr null, label %a [] ; here
a:
  ret void
}

; error: the address is `i64`, but must be a pointer
define void @f(i1 %c) {
  indirectbr i64 0, [] ; here
}

; error: only phis may come before a phi or a landing pad in its block
define void @f(i1 %c) {
  br label %a
a:
  fence seq_cst
  %p = phi i8 [0, %0] ; here
  ret void
}

; error: the phi has 1 incoming values, but 2 branches lead to its block
define void @f(i1 %c) {
  br i1 %c, label %a, label %a
a:
  %p = phi i8 [0, %0] ; here
  ret void
}

; error: the phi's incoming blocks are not those that branch to its block
define void @f(i1 %c) {
  br label %a
a:
  %p = phi i8 [0, %0], [0, %0] ; here
  br label %a
}

; error: the phi has different values for one incoming block
define void @f(i1 %c) {
  br i1 %c, label %a, label %a
a:
  %p = phi i8 [0, %0], [1, %0] ; here
  ret void
}

; error: `blockaddress` cannot name an entry block
define void @f(i1 %c) {
entry:
  store ptr blockaddress(@f, %entry), ptr null ; here
  ret void
}

; error: a function that handles exceptions needs a `personality`
define void @f(i1 %c) {
  invoke void @g() to label %a unwind label %b
a:
  ret void
b:
  %e = landingpad { ptr, i32 } cleanup ; here
  ret void
}

; error: the block that an `invoke` unwinds to must start with a landing pad
define void @f(i1 %c) personality ptr @g {
  invoke void @g() to label %a unwind label %b ; here
a:
  ret void
b:
  ret void
}

; error: a landing pad can only be reached by unwinding from an `invoke`
define void @f(i1 %c) personality ptr @g {
  invoke void @g() to label %a unwind label %a
a:
  %e = landingpad { ptr, i32 } cleanup ; here
  ret void
}

; error: a landing pad can only be reached by unwinding from an `invoke`
define void @f(i1 %c) personality ptr @g {
  br label %a
a:
  %e = landingpad { ptr, i32 } cleanup ; here
  ret void
}

; error: a landing pad needs `cleanup` or a clause
define void @f(i1 %c) personality ptr @g {
  ret void
a:
  %e = landingpad { ptr, i32 } ; here
  ret void
}

; error: the exception is `i8`, but must be `{ ptr, i32 }`
define void @f(i1 %c) personality ptr @g {
  ret void
a:
  %e = landingpad { ptr, i32 } cleanup
  resume i8 0 ; here
}
