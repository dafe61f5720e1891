; The language's runtime: a copying collector that runs at every allocation, handlers, and the built-in functions.

%Thread = type { ptr, ptr }           ; the innermost handler, the newest frame
%Handler = type { [200 x i8], ptr }   ; a jmp_buf, the handler around it
%Frame = type { i64, ptr, [0 x ptr] } ; how many roots, the frame before it, the roots
%Pair = type { ptr, ptr }

@thread = internal thread_local global %Thread zeroinitializer
@thrown = global ptr null
; The pairs lie from @space to @top, in a block that has room for one more.
@space = internal global ptr null
@top = internal global ptr null
; A pair that has been copied holds the address of this, and that of its copy.
@moved = internal global i64 0
@collections = internal global i64 0
@format = private constant [5 x i8] c"%ld\0A\00"

define ptr @thread_state() {
  %thread = call ptr @llvm.threadlocal.address.p0(ptr @thread)
  ret ptr %thread
}

define void @enter_handler(ptr %handler) {
  %thread = call ptr @thread_state()
  %outer = load ptr, ptr %thread
  %link = getelementptr %Handler, ptr %handler, i64 0, i32 1
  store ptr %outer, ptr %link
  store ptr %handler, ptr %thread
  ret void
}

define void @leave_handlers(i32 %count) {
entry:
  %thread = call ptr @thread_state()
  br label %pop
pop:
  %left = phi i32 [ %count, %entry ], [ %fewer, %pop ]
  %handler = load ptr, ptr %thread
  %link = getelementptr %Handler, ptr %handler, i64 0, i32 1
  %outer = load ptr, ptr %link
  store ptr %outer, ptr %thread
  %fewer = sub i32 %left, 1
  %more = icmp sgt i32 %fewer, 0
  br i1 %more, label %pop, label %done
done:
  ret void
}

define ptr @lisp.throw(ptr %args) {
  %value = load ptr, ptr %args
  store ptr %value, ptr @thrown
  %thread = call ptr @thread_state()
  %handler = load ptr, ptr %thread
  call void @_longjmp(ptr %handler, i32 1)
  unreachable
}

; Points the word at %root to the copy of its pair, and makes that copy if there is none yet.
define internal void @forward(ptr %root) {
entry:
  %pair = load ptr, ptr %root
  %word = ptrtoint ptr %pair to i64
  %is.number = trunc i64 %word to i1
  %is.nil = icmp eq i64 %word, 0
  %is.atom = or i1 %is.number, %is.nil
  br i1 %is.atom, label %done, label %look
look:
  %first = load ptr, ptr %pair
  %rest = getelementptr %Pair, ptr %pair, i64 0, i32 1
  %is.moved = icmp eq ptr %first, @moved
  br i1 %is.moved, label %update, label %copy
copy:
  %new = call ptr @place(ptr %pair)
  store ptr @moved, ptr %pair
  store ptr %new, ptr %rest
  br label %update
update:
  %address = load ptr, ptr %rest
  store ptr %address, ptr %root
  br label %done
done:
  ret void
}

; Makes a pair of two words.
define internal ptr @place(ptr %words) {
  %pair = load ptr, ptr @top
  %next = getelementptr %Pair, ptr %pair, i64 1
  store ptr %next, ptr @top
  %contents = load %Pair, ptr %words
  store %Pair %contents, ptr %pair
  ret ptr %pair
}

; Moves what the frames lead to into a new block, and fills the old one with bad addresses.
define internal void @collect() {
entry:
  %count = load i64, ptr @collections
  %counted = add i64 %count, 1
  store i64 %counted, ptr @collections
  %old = load ptr, ptr @space
  %old.start = ptrtoint ptr %old to i64
  %old.end = load i64, ptr @top
  %used = sub i64 %old.end, %old.start
  %size = add i64 %used, 16
  %new = call ptr @malloc(i64 %size)
  store ptr %new, ptr @space
  store ptr %new, ptr @top
  %thread = call ptr @thread_state()
  %head = getelementptr %Thread, ptr %thread, i64 0, i32 1
  br label %frames
frames:
  %link = phi ptr [ %head, %entry ], [ %previous, %roots ]
  %frame = load ptr, ptr %link
  %previous = getelementptr %Frame, ptr %frame, i64 0, i32 1
  %is.last = icmp eq ptr %frame, null
  br i1 %is.last, label %scan, label %roots
roots:
  %index = phi i64 [ 0, %frames ], [ %next.index, %root ]
  %roots.count = load i64, ptr %frame
  %has.root = icmp ult i64 %index, %roots.count
  br i1 %has.root, label %root, label %frames
root:
  %cell = getelementptr %Frame, ptr %frame, i64 0, i32 2, i64 %index
  call void @forward(ptr %cell)
  %next.index = add i64 %index, 1
  br label %roots
scan:
  %word = phi ptr [ %new, %frames ], [ %next.word, %field ]
  %top = load ptr, ptr @top
  %has.field = icmp ult ptr %word, %top
  br i1 %has.field, label %field, label %done
field:
  call void @forward(ptr %word)
  %next.word = getelementptr ptr, ptr %word, i64 1
  br label %scan
done:
  call void @llvm.memset.p0.i64(ptr %old, i8 -34, i64 %used, i1 true)
  call void @free(ptr %old)
  ret void
}

define ptr @lisp.cons(ptr %args) {
  call void @collect()
  %pair = call ptr @place(ptr %args)
  ret ptr %pair
}

define ptr @lisp.first(ptr %args) {
  %pair = load ptr, ptr %args
  %first = load ptr, ptr %pair
  ret ptr %first
}

define ptr @lisp.rest(ptr %args) {
  %pair = load ptr, ptr %args
  %field = getelementptr %Pair, ptr %pair, i64 0, i32 1
  %rest = load ptr, ptr %field
  ret ptr %rest
}

define ptr @"lisp.+"(ptr %args) {
  %numbers = load <2 x i64>, ptr %args, align 8
  %sum = call i64 @llvm.vector.reduce.add.v2i64(<2 x i64> %numbers)
  %tagged = sub i64 %sum, 1
  %value = inttoptr i64 %tagged to ptr
  ret ptr %value
}

define ptr @"lisp.<"(ptr %args) {
  %left = load i64, ptr %args
  %second = getelementptr ptr, ptr %args, i64 1
  %right = load i64, ptr %second
  %is.less = icmp slt i64 %left, %right
  %value = select i1 %is.less, ptr inttoptr (i64 1 to ptr), ptr null
  ret ptr %value
}

define ptr @lisp.collections(ptr %args) {
  %count = load i64, ptr @collections
  %doubled = shl i64 %count, 1
  %tagged = or i64 %doubled, 1
  %value = inttoptr i64 %tagged to ptr
  ret ptr %value
}

define ptr @lisp.print(ptr %args) {
  %tagged = load i64, ptr %args
  %number = ashr i64 %tagged, 1
  call i32 (ptr, ...) @printf(ptr @format, i64 %number)
  ret ptr null
}

define i32 @main() {
  call ptr @lisp.main(ptr null)
  ret i32 0
}

declare ptr @lisp.main(ptr)
declare i32 @printf(ptr, ...)
declare ptr @malloc(i64)
declare void @free(ptr)
declare void @_longjmp(ptr, i32)
