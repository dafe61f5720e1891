; error: a section that is both code and writable
module asm ".section .patched, \22awx\22; ret"
define i32 @main() {
  ret i32 0
}
