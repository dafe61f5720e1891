; error: the assembly constraint `n`
define i32 @main(i32 %n) {
  call void asm sideeffect "int $0", "n"(i32 %n)
  ret i32 0
}
