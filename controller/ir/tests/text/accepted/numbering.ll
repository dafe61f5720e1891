; Whatever has no name takes the next number, and numbers may leave gaps.
; expect: phi i32 [ %2, %b0 ], [ %4, %b1 ]
@0 = private constant i32 7
@5 = private constant ptr @0
@"5" = constant ptr @5

define i32 @count(i32, i32 %3) {
  add i32 %0, %3
  br label %4000000000
4000000000:
  %sum = phi i32 [ %5, %4 ], [ %4000000001, %4000000000 ]
  add i32 %sum, 1
  icmp eq i32 %4000000001, 10
  call void @6()
  br i1 %4000000002, label %4000000003, label %4000000000
  ret i32 %sum
}

define private void @6() {
  br label %"1"
"1":
  br label %1
  ret void
}
