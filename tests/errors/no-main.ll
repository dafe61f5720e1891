; error: no function `main`
define i32 @other() {
  ret i32 0
}
