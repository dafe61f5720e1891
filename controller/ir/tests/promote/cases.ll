declare void @g(ptr)
declare i32 @_setjmp(ptr)
declare void @twice() returns_twice
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; left: alloca 0, phi 1, load 0
; A loop's counter.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  store i32 0, ptr %a
  br label %loop
loop:
  %i = load i32, ptr %a
  %j = add i32 %i, 1
  store i32 %j, ptr %a
  br i1 %c, label %loop, label %done
done:
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 0, phi 0, load 0
; Nothing reads the merged value.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  store i32 0, ptr %a
  br i1 %c, label %then, label %join
then:
  %x = load i32, ptr %a
  store i32 %n, ptr %a
  br label %join
join:
  store i32 1, ptr %a
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 0, phi 0, load 0
; An alloca outside the entry block, and a use in unreachable code.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  br label %next
next:
  %a = alloca i32
  store i32 %n, ptr %a
  %r = load i32, ptr %a
  ret i32 %r
unreached:
  call void @g(ptr %a)
  ret i32 %r
}

; left: alloca 0, phi 0, load 0
; The address is held only by another variable.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  %b = alloca ptr
  store ptr %a, ptr %b
  %q = load ptr, ptr %b
  store i32 %n, ptr %q
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 0, phi 0, load 2
; A copy from memory loads just the fields that are read.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca [100 x i32]
  call void @llvm.memcpy.p0.p0.i64(ptr %a, ptr %p, i64 400, i1 false)
  %q = getelementptr i32, ptr %a, i64 7
  %x = load float, ptr %q
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 1, phi 0, load 0
; A long copy to memory is better left whole.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca [100 x i32]
  store i32 0, ptr %a
  call void @llvm.memcpy.p0.p0.i64(ptr %p, ptr %a, i64 400, i1 false)
  ret i32 0
}

; left: alloca 1, phi 0, load 1
; The address is passed on.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  call void @g(ptr %a)
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 1, phi 0, load 1
; The address is stored.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  store ptr %a, ptr %p
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 1, phi 1, load 1
; The address reaches a phi along a back edge.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  br label %loop
loop:
  %q = phi ptr [ %p, %0 ], [ %b, %loop ]
  store i32 1, ptr %q
  %b = getelementptr i8, ptr %a, i64 0
  br i1 %c, label %loop, label %done
done:
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 1, phi 0, load 1
; An index varies.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca [2 x i32]
  %q = getelementptr i32, ptr %a, i32 %n
  store i32 1, ptr %q
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 1, phi 0, load 1
; An access runs past the end.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  store i64 0, ptr %a
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 1, phi 0, load 1
; A volatile access.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  store volatile i32 0, ptr %a
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 1, phi 0, load 1
; A volatile copy.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  call void @llvm.memcpy.p0.p0.i64(ptr %a, ptr %p, i64 4, i1 true)
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 1, phi 0, load 1
; A call that returns twice.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  store i32 0, ptr %a
  call void @twice()
  %r = load i32, ptr %a
  ret i32 %r
}

; left: alloca 1, phi 0, load 1
; The same, known only by its name.
define i32 @f(i1 %c, i32 %n, ptr %p) {
  %a = alloca i32
  store i32 0, ptr %a
  %s = call i32 @_setjmp(ptr %p)
  %r = load i32, ptr %a
  ret i32 %r
}
