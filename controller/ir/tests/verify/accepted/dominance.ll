declare i8 @g()

define i8 @unreachable_code_is_exempt() {
  ret i8 0
unreached:
  %a = add i8 %b, 1
  %b = add i8 %a, 1
  br label %unreached
orphan:
  %none = phi i8
  ret i8 %none
}

define i8 @definition_comes_later_in_the_text() {
  br label %first
second:
  %p = phi i8 [ %x, %first ], [ %dead, %unreached ]
  ret i8 %x
first:
  %x = call i8 @g()
  br label %second
unreached:
  %dead = add i8 1, 1
  br label %second
}

define i8 @invoke_result_on_its_edge(i1 %c) personality ptr @g {
  %x = invoke i8 @g() to label %join unwind label %pad
pad:
  %e = landingpad { ptr, i32 } catch ptr null filter [0 x ptr] zeroinitializer
  br label %join
join:
  %p = phi i8 [ %x, %0 ], [ 0, %pad ]
  %y = invoke i8 @g() to label %loop unwind label %pad
loop:
  %z = add i8 %y, 1
  br i1 %c, label %loop, label %done
done:
  ret i8 %y
}

define i8 @one_arm_for_each_edge(i8 %a) {
  switch i8 %a, label %join [ i8 2, label %join i8 1, label %join ]
join:
  %p = phi i8 [ 7, %0 ], [ 7, %0 ], [ 7, %0 ]
  ret i8 %p
}
