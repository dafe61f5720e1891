; error: absent
; error: main
@absent = external global i32

define i32 @main() {
  %value = load i32, ptr @absent
  ret i32 %value
}
