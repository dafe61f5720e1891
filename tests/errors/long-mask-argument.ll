; error: passing or returning `<128 x i1>`
declare i32 @abs(<128 x i1>)

define i32 @main() {
  %result = call i32 @abs(<128 x i1> zeroinitializer)
  ret i32 %result
}
