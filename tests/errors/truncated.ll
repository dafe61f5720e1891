; error: truncated.ll:
define i32 @main() {
  ret i32
