; Checks that a frame is popped when no clause of its landing pad takes the exception. LLVM leaves it on the chain.
; stdout: popped
@llvm_gc_root_chain = external global ptr
@_ZTIi = external constant ptr
@_ZTIl = external constant ptr
@popped = constant [7 x i8] c"popped\00"

define void @passed_by() gc "shadow-stack" personality ptr @__gxx_personality_v0 {
  %root = alloca ptr
  call void @llvm.gcroot(ptr %root, ptr null)
  %exception = call ptr @__cxa_allocate_exception(i64 4)
  invoke void @__cxa_throw(ptr %exception, ptr @_ZTIi, ptr null) to label %wrong unwind label %pad
pad:
  landingpad { ptr, i32 } catch ptr @_ZTIl
  br label %wrong
wrong:
  call void @abort()
  unreachable
}

define i32 @main() personality ptr @__gxx_personality_v0 {
  invoke void @passed_by() to label %wrong unwind label %pad
pad:
  landingpad { ptr, i32 } catch ptr @_ZTIi
  %newest = load ptr, ptr @llvm_gc_root_chain
  %empty = icmp eq ptr %newest, null
  br i1 %empty, label %right, label %wrong
right:
  call i32 @puts(ptr @popped)
  ret i32 0
wrong:
  ret i32 1
}

declare ptr @__cxa_allocate_exception(i64)
declare void @__cxa_throw(ptr, ptr, ptr)
declare i32 @__gxx_personality_v0(...)
declare i32 @puts(ptr)
declare void @abort()
