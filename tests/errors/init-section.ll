; error: code in the section `.init` or `.fini`
module asm ".section .init, \22ax\22; call main"
define i32 @main() {
  ret i32 0
}
