; command: run --eager
; error: in function @called
define i32 @uncalled() {
  ret i64 0
}

define i32 @called() {
  ret i8 0
}

define i32 @main() {
  %result = call i32 @called()
  ret i32 %result
}
