; Checks the frames and maps of `gc "shadow-stack"`, under a collector that changes every root, in a hot loop, across
; tail calls and while an exception passes.
@llvm_gc_root_chain = external global ptr
@_ZTIi = external constant ptr
@first = constant i64 11
@second = constant i64 22
@frame.format = constant [22 x i8] c"frame of %d, %d meta\0A\00"
@root.format = constant [16 x i8] c"  %ld meta %ld\0A\00"
@number.format = constant [5 x i8] c"%ld\0A\00"
@none = constant i64 0

; Adds 1 to each root, and prints it if asked to.
define void @collect(i1 %show) noinline {
entry:
  %newest = load ptr, ptr @llvm_gc_root_chain
  br label %frames
frames:
  %frame = phi ptr [ %newest, %entry ], [ %next, %roots ]
  %end = icmp eq ptr %frame, null
  br i1 %end, label %done, label %header
header:
  %next = load ptr, ptr %frame
  %map.field = getelementptr ptr, ptr %frame, i32 1
  %map = load ptr, ptr %map.field
  %count = load i32, ptr %map
  %described.field = getelementptr i32, ptr %map, i32 1
  %described = load i32, ptr %described.field
  br i1 %show, label %show.frame, label %start
show.frame:
  call i32 (ptr, ...) @printf(ptr @frame.format, i32 %count, i32 %described)
  br label %start
start:
  br label %roots
roots:
  %i = phi i32 [ 0, %start ], [ %i.next, %move ], [ %i.next, %show.root ]
  %more = icmp ult i32 %i, %count
  br i1 %more, label %move, label %frames
move:
  %root = getelementptr { ptr, ptr, [0 x i64] }, ptr %frame, i32 0, i32 2, i32 %i
  %old = load i64, ptr %root
  %new = add i64 %old, 1
  store i64 %new, ptr %root
  %i.next = add i32 %i, 1
  br i1 %show, label %find.metadata, label %roots
find.metadata:
  %has = icmp ult i32 %i, %described
  br i1 %has, label %metadata, label %show.root
metadata:
  %field = getelementptr { i32, i32, [0 x ptr] }, ptr %map, i32 0, i32 2, i32 %i
  %pointer = load ptr, ptr %field
  br label %show.root
show.root:
  %tag.pointer = phi ptr [ %pointer, %metadata ], [ @none, %find.metadata ]
  %tag = load i64, ptr %tag.pointer
  call i32 (ptr, ...) @printf(ptr @root.format, i64 %new, i64 %tag)
  br label %roots
done:
  ret void
}

define void @print(ptr %number) noinline {
  call i32 (ptr, ...) @printf(ptr @number.format, ptr %number)
  ret void
}

define ptr @small(ptr %object) noinline nounwind gc "shadow-stack" {
  %root = alloca ptr
  call void @llvm.gcroot(ptr %root, ptr null)
  call void @llvm.gcwrite(ptr %object, ptr null, ptr %root)
  call void @collect(i1 false)
  %moved = call ptr @llvm.gcread(ptr null, ptr %root)
  ret ptr %moved
}

define void @hot() noinline gc "shadow-stack" {
entry:
  %plain = alloca ptr
  %second = alloca ptr
  %first = alloca ptr
  call void @llvm.gcroot(ptr %plain, ptr null)
  call void @llvm.gcroot(ptr %first, ptr @first)
  call void @llvm.gcroot(ptr %second, ptr @second)
  store ptr inttoptr (i64 1000000 to ptr), ptr %first
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %i.next, %loop ]
  %object = load ptr, ptr %plain
  %moved = call ptr @small(ptr %object)
  store ptr %moved, ptr %plain
  call void @collect(i1 false)
  %i.next = add i32 %i, 1
  %again = icmp ult i32 %i.next, 300000
  br i1 %again, label %loop, label %done
done:
  call void @collect(i1 true)
  %result = load ptr, ptr %first
  call void @print(ptr %result)
  ret void
}

define ptr @count_down(ptr %object, i32 %left) noinline gc "shadow-stack" {
  %root = alloca ptr
  call void @llvm.gcroot(ptr %root, ptr @second)
  store ptr %object, ptr %root
  %last = icmp eq i32 %left, 0
  call void @collect(i1 %last)
  %moved = load ptr, ptr %root
  br i1 %last, label %done, label %again
again:
  %fewer = sub i32 %left, 1
  %result = musttail call ptr @count_down(ptr %moved, i32 %fewer)
  ret ptr %result
done:
  ret ptr %moved
}

define void @throw() noinline gc "shadow-stack" {
  %root = alloca ptr
  call void @llvm.gcroot(ptr %root, ptr @first)
  %exception = call ptr @__cxa_allocate_exception(i64 4)
  call void @__cxa_throw(ptr %exception, ptr @_ZTIi, ptr null)
  unreachable
}

define i32 @main() gc "shadow-stack" personality ptr @__gxx_personality_v0 {
  %root = alloca ptr
  call void @llvm.gcroot(ptr %root, ptr null)
  call void @hot()
  %counted = call ptr @count_down(ptr null, i32 100000)
  call void @print(ptr %counted)
  invoke void @throw() to label %wrong unwind label %pad
pad:
  landingpad { ptr, i32 } catch ptr @_ZTIi
  call void @collect(i1 true)
  ret i32 0
wrong:
  ret i32 1
}

declare void @llvm.gcroot(ptr, ptr)
declare ptr @llvm.gcread(ptr, ptr)
declare void @llvm.gcwrite(ptr, ptr, ptr)
declare i32 @printf(ptr, ...)
declare ptr @__cxa_allocate_exception(i64)
declare void @__cxa_throw(ptr, ptr, ptr)
declare i32 @__gxx_personality_v0(...)
