; error: trap-func-name
; error: not supported
define i32 @main() {
  call void @llvm.trap() "trap-func-name"="abort"
  ret i32 0
}
