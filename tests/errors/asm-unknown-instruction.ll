; error: inline assembly failed
; error: nonsense
define i32 @main(i32 %n) {
  call void asm sideeffect "nonsense $0", "r"(i32 %n)
  ret i32 0
}
