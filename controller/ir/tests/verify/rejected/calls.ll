%opaque = type opaque
declare void @g()
declare void @llvm.trap()

; error: the number of arguments is 0, but `void (i8)` takes 1
define void @f() {
  call void (i8) @g() ; here
  unreachable
}

; error: the number of arguments is 2, but `void (i8)` takes 1
define void @f() {
  call void (i8) @g(i8 0, i8 0) ; here
  unreachable
}

; error: expected the type `i8`, found `i16`
define void @f() {
  call void (i8, ...) @g(i16 0) ; here
  unreachable
}

; error: a `byval` parameter is `i8`, but must be a pointer
define void @f() {
  call void @g(i8 byval(i8) 0) ; here
  unreachable
}

; error: what a `byval` parameter points to is `opaque`, but must be a type with a size
define void @f() {
  call void @g(ptr byval(%opaque) null) ; here
  unreachable
}

; error: only the first or second parameter can be `sret`
define void @f() {
  call void @g(i8 0, i8 0, ptr sret(i8) null) ; here
  unreachable
}

; error: a `signext` or `zeroext` parameter is `float`, but must be an integer
define void @f() {
  call void @g(float signext 0.0) ; here
  unreachable
}

; error: an intrinsic or inline assembly can only be called
define void @f() {
  call void @g(ptr @llvm.trap) ; here
  unreachable
}

; error: an intrinsic or inline assembly can only be called
define void @f() {
  store ptr @llvm.trap, ptr null ; here
  unreachable
}

; error: an argument is `token`, but must be a type with a size
define void @f() {
  call void @g(token none) ; here
  unreachable
}

; error: inline assembly has 0 output constraints for 1 results
define void @f() {
  %r = call i8 asm "", ""() ; here
  unreachable
}

; error: inline assembly has 2 input constraints for 1 arguments
define void @f() {
  call void asm "", "r,r,~{memory}"(i8 0) ; here
  unreachable
}

; error: a `musttail` call must be followed by a `ret` of its result
define i8 @f() {
  %r = musttail call i8 @g() ; here
  ret i8 0
}

; error: a `musttail` call must be followed by a `ret` of its result
define void @f() {
  musttail call void @g() ; here
  unreachable
}

; error: a `musttail` call must have the same calling convention as its caller
define void @f() {
  musttail call fastcc void @g() ; here
  ret void
}

; error: a `musttail` call must have the same parameter types as its caller
define void @f() {
  musttail call void @g(i8 0) ; here
  ret void
}

; error: a `musttail` call must have the same parameter attributes as its caller
define void @f(ptr %p) {
  musttail call void @g(ptr byval(i8) %p) ; here
  ret void
}

; error: argument 2 is `immarg`, and must be a constant
declare i8 @llvm.abs.i8(i8, i1 immarg)
define i8 @f(i8 %x, i1 %flag) {
  %r = call i8 @llvm.abs.i8(i8 %x, i1 %flag) ; here
  ret i8 %r
}
