declare void @first()
declare void @second()
declare void @third()
declare void @last()
declare void @rare() cold
declare void @exit() noreturn
declare void @llvm.donothing()

; callees: first last second third
define void @f(i1 %c) {
  call void @first()
  call void @llvm.donothing()
  br i1 %c, label %then, label %else
then:
  call void @second()
  br label %join
else:
  call void @third()
  br label %join
join:
  call void @last()
  call void @first()
  ret void
}

; callees: first last
define void @f(i1 %c) personality ptr @third {
  invoke void @first() to label %check unwind label %pad
pad:
  %e = landingpad { ptr, i32 } cleanup
  call void @third()
  br label %done
check:
  br i1 %c, label %fail, label %again
fail:
  call void @second()
  call void @exit()
  unreachable
again:
  br i1 %c, label %warn, label %done
warn:
  call void @rare()
  br label %done
done:
  call void @last()
  ret void
}

; callees: first second exit
define void @f() {
  call void @first()
  br label %next
next:
  call void @second()
  call void @exit()
  unreachable
}

; callees: first last second
define void @f(i1 %c) {
  br label %head
head:
  br i1 %c, label %body, label %done
body:
  call void @first()
  br i1 %c, label %sometimes, label %head2
sometimes:
  call void @second()
  br label %head2
head2:
  br label %head
done:
  call void @last()
  ret void
}
