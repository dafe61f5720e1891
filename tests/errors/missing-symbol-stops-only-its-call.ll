; stdout: before
; error: absent
; error: user
@text = constant [7 x i8] c"before\0A"

declare i64 @write(i32, ptr, i64)
declare void @absent()

define void @user() {
  call void @absent()
  ret void
}

define i32 @main() {
  call i64 @write(i32 1, ptr @text, i64 7)
  call void @user()
  ret i32 0
}
