; Each entry of a handler has one store, which pops the frames that a longjmp has left.
declare void @farjit_leave_handlers(i32)

; expect: allocas [256], stores 2
; One after the other, in a loop.
define void @f(i1 %again) {
  br label %loop
loop:
  call i32 @llvm.farjit.enter.handler()
  call void @farjit_leave_handlers(i32 1)
  call i32 @llvm.farjit.enter.handler()
  call void @farjit_leave_handlers(i32 1)
  br i1 %again, label %loop, label %done
done:
  ret void
}

; expect: allocas [256, 256], stores 4
; Two nests of two, each left by one call.
define void @f() {
  call i32 @llvm.farjit.enter.handler()
  call i32 @llvm.farjit.enter.handler()
  call void @farjit_leave_handlers(i32 2)
  call i32 @llvm.farjit.enter.handler()
  call i32 @llvm.farjit.enter.handler()
  call void @farjit_leave_handlers(i32 2)
  ret void
}

; expect: allocas [256, 256], stores 2
; The second is inside the first on one path only.
define void @f(i1 %early) {
  call i32 @llvm.farjit.enter.handler()
  br i1 %early, label %leave, label %next
leave:
  call void @farjit_leave_handlers(i32 1)
  br label %next
next:
  call i32 @llvm.farjit.enter.handler()
  unreachable
}
