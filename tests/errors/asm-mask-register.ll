; error: the assembly constraint `k`
; error: @main
define i32 @main(i32 %n) {
  call void asm sideeffect "knotw $0, $0", "k"(i32 %n)
  ret i32 0
}
