; stdout: before
; error: invalid-function-is-reported-when-called.ll:10:
; error: in function @invalid
; error: ^
@text = constant [7 x i8] c"before\0A"

declare i64 @write(i32, ptr, i64)

define i32 @invalid() {
  %a = add i32 %b, 1
  %b = add i32 %a, 1
  ret i32 %b
}

define i32 @main() {
  call i64 @write(i32 1, ptr @text, i64 7)
  %result = call i32 @invalid()
  ret i32 %result
}
