; error: x86_64-pc-windows-msvc
target triple = "x86_64-pc-windows-msvc"

define i32 @main() {
  ret i32 0
}
