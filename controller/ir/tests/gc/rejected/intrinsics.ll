declare i32 @personality(...)

; error: 2:3: in function @f: `@llvm.farjit.gc.args` must have the type `ptr (i32)`
define void @f() {
  call ptr @llvm.farjit.gc.args(i64 2)
  ret void
}
; error: the size of an argument block must be a constant
define void @f(i32 %n) {
  call ptr @llvm.farjit.gc.args(i32 %n)
  ret void
}
; error: it has more than 65536 GC roots
define void @f() {
  call ptr @llvm.farjit.gc.args(i32 -1)
  ret void
}
; error: `@llvm.farjit.enter.handler` needs a plain `call`
define void @f() personality ptr @personality {
  invoke i32 @llvm.farjit.enter.handler() to label %done unwind label %pad
pad:
  landingpad { ptr, i32 } cleanup
  br label %done
done:
  ret void
}
; error: a loop enters this handler and may not leave it
define void @f() {
  br label %loop
loop:
  call i32 @llvm.farjit.enter.handler()
  br label %loop
}
; error: `@llvm.gcroot` in a function that is not `gc "shadow-stack"` is not supported
define void @f() gc "ocaml" {
  %root = alloca ptr
  call void @llvm.gcroot(ptr %root, ptr null)
  ret void
}
; error: each `@llvm.gcroot` needs an alloca of its own
define void @f(ptr %root) gc "shadow-stack" {
  call void @llvm.gcroot(ptr %root, ptr null)
  ret void
}
; error: each `@llvm.gcroot` needs an alloca of its own
define void @f() gc "shadow-stack" {
  %root = alloca ptr
  call void @llvm.gcroot(ptr %root, ptr null)
  call void @llvm.gcroot(ptr %root, ptr null)
  ret void
}
; error: of one element
define void @f() gc "shadow-stack" {
  %roots = alloca ptr, i32 2
  call void @llvm.gcroot(ptr %roots, ptr null)
  ret void
}
; error: the metadata of `@llvm.gcroot` must be a constant
define void @f(ptr %metadata) gc "shadow-stack" {
  %root = alloca ptr
  call void @llvm.gcroot(ptr %root, ptr %metadata)
  ret void
}
; error: a `landingpad` of type `{}` beside GC roots is not supported
define void @f() gc "shadow-stack" personality ptr @personality {
  %root = alloca ptr
  call void @llvm.gcroot(ptr %root, ptr null)
  invoke void @f() to label %done unwind label %pad
pad:
  landingpad {} catch ptr @personality
  br label %done
done:
  ret void
}
