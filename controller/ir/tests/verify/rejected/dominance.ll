declare void @g()

; error: a value is used here that is not defined on every path to here
define void @f(i1 %c) {
  %x = add i8 %x, 1 ; here
  ret void
}

; error: a value is used here that is not defined on every path to here
define void @f(i1 %c) {
  %x = add i8 %y, 1 ; here
  %y = add i8 1, 1
  ret void
}

; error: a value is used here that is not defined on every path to here
define void @f(i1 %c) {
  br i1 %c, label %a, label %b
a:
  %x = add i8 1, 1
  br label %b
b:
  call void @g(i8 %x) ; here
  ret void
}

; error: a value is used here that is not defined on every path to here
define void @f(i1 %c) {
  %y = add i8 %x, 1 ; here
  ret void
unreached:
  %x = add i8 1, 1
  ret void
}

; error: a value is used here that is not defined on every path to here
define void @f(i1 %c) {
  br i1 %c, label %a, label %b
a:
  %x = add i8 1, 1
  br label %b
b:
  %p = phi i8 [%x, %a], [%x, %0] ; here
  ret void
}

; error: a value is used here that is not defined on every path to here
define void @f(i1 %c) personality ptr @g {
  %x = invoke i8 @g() to label %a unwind label %b
a:
  ret void
b:
  %e = landingpad { ptr, i32 } cleanup
  store i8 %x, ptr null ; here
  ret void
}

; error: a value is used here that is not defined on every path to here
define void @f(i1 %c) personality ptr @g {
  %x = invoke i8 @g() to label %a unwind label %b
a:
  store i8 %x, ptr null ; here
  ret void
b:
  %e = landingpad { ptr, i32 } cleanup
  br label %a
}

; error: a value is used here that is not defined on every path to here
define void @f(i1 %c) personality ptr @g {
  %x = invoke i8 @g() to label %a unwind label %b
a:
  ret void
b:
  %p = phi i8 [%x, %0] ; here
  %e = landingpad { ptr, i32 } cleanup
  ret void
}
