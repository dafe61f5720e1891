declare void @llvm.lifetime.start.p0(ptr)
declare void @llvm.lifetime.end.p0(ptr)
declare i32 @setjmp(ptr)

; offsets: 14 0 8 15 of 16
define void @f(i1 %c) {
  %a = alloca i8
  %b = alloca i64
  %d = alloca i16, i32 3
  %empty = alloca {}, align 1
  %varies = alloca i8, i1 %c
  ret void
}

; offsets: 0 0 of 200
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  call void @llvm.lifetime.start.p0(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %a)
  call void @llvm.lifetime.start.p0(ptr %b)
  call void @llvm.lifetime.end.p0(ptr %b)
  ret void
}

; offsets: 0 200 of 304
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  call void @llvm.lifetime.start.p0(ptr %a)
  call void @llvm.lifetime.start.p0(ptr %b)
  call void @llvm.lifetime.end.p0(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %b)
  ret void
}

; offsets: 0 200 of 304
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  call void @llvm.lifetime.start.p0(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %b)
  ret void
}

; offsets: 0 0 100 of 200
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  %d = alloca [100 x i8]
  call void @llvm.lifetime.start.p0(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %a)
  call void @llvm.lifetime.start.p0(ptr %b)
  call void @llvm.lifetime.start.p0(ptr %d)
  call void @llvm.lifetime.end.p0(ptr %b)
  call void @llvm.lifetime.end.p0(ptr %d)
  ret void
}

; offsets: 0 0 of 200
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  br label %loop
loop:
  call void @llvm.lifetime.start.p0(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %a)
  call void @llvm.lifetime.start.p0(ptr %b)
  call void @llvm.lifetime.end.p0(ptr %b)
  br i1 %c, label %loop, label %done
done:
  ret void
}

; offsets: 0 200 of 304
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  br label %loop
loop:
  call void @llvm.lifetime.start.p0(ptr %b)
  call void @llvm.lifetime.end.p0(ptr %b)
  call void @llvm.lifetime.end.p0(ptr %a)
  br label %latch
latch:
  call void @llvm.lifetime.start.p0(ptr %a)
  br i1 %c, label %loop, label %done
done:
  ret void
}

; offsets: 0 200 of 304
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  call void @llvm.lifetime.start.p0(ptr %a)
  br i1 %c, label %ends, label %join
ends:
  call void @llvm.lifetime.end.p0(ptr %a)
  br label %join
join:
  call void @llvm.lifetime.start.p0(ptr %b)
  ret void
}

; offsets: 0 200 of 304
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  %d = bitcast ptr %a to ptr
  call void @llvm.lifetime.start.p0(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %a)
  call void @llvm.lifetime.start.p0(ptr %d)
  call void @llvm.lifetime.start.p0(ptr %b)
  ret void
}

; offsets: 0 200 of 304
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  %d = select i1 %c, ptr %a, ptr %a
  call void @llvm.lifetime.start.p0(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %a)
  call void @llvm.lifetime.start.p0(ptr %d)
  call void @llvm.lifetime.start.p0(ptr %b)
  ret void
}

; offsets: 0 200 of 304
define void @f(i1 %c) {
  %a = alloca [200 x i8], align 8
  %b = alloca [100 x i8], align 4
  call void @llvm.lifetime.start.p0(ptr %a)
  %r = call i32 @setjmp(ptr %a)
  call void @llvm.lifetime.end.p0(ptr %a)
  call void @llvm.lifetime.start.p0(ptr %b)
  call void @llvm.lifetime.end.p0(ptr %b)
  ret void
}
