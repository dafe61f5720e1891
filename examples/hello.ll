; Run with: farjit run examples/hello.ll

@greeting = private constant [25 x i8] c"Hello from the executor!\00"

declare i32 @puts(ptr)

define i32 @main() {
  call i32 @puts(ptr @greeting)
  ret i32 0
}
