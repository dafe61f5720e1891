; error: cycle
@a = alias i32 (), ptr @b
@b = alias i32 (), ptr @a

define i32 @main() {
  %result = call i32 @a()
  ret i32 %result
}
