; error: in function @main: its allocas take more than 536870912 bytes
define i32 @main() {
  %bytes = alloca i8, i32 536870913
  store volatile i8 0, ptr %bytes
  ret i32 0
}
