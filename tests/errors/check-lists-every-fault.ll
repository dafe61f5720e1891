; command: check
; error: in function @wrong_result
; error: in function @foreign
; error: is not supported
; error: 2 faults
define i32 @wrong_result() {
  ret i64 0
}

define i32 @fine() {
  ret i32 0
}

declare i32 @llvm.amdgcn.workitem.id.x()

define i32 @foreign() {
  %id = call i32 @llvm.amdgcn.workitem.id.x()
  ret i32 %id
}
