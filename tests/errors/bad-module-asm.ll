; error: bad-module-asm.ll
; error: nonsense
module asm "nonsense"

define i32 @main() {
  ret i32 0
}
