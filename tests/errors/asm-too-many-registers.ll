; error: do not fit the registers
define i32 @main(i32 %n) {
  call void asm sideeffect "add $0, $4", "Q,Q,Q,Q,Q"(i32 %n, i32 %n, i32 %n, i32 %n, i32 %n)
  ret i32 0
}
