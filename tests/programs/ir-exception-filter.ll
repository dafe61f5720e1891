; Checks that a landing pad's filter lets its own types pass, and takes others with a negative selector.
target triple = "x86_64-pc-linux-gnu"

@_ZTIi = external constant ptr
@_ZTIl = external constant ptr
@_ZTIc = external constant ptr
@format = private constant [4 x i8] c"%d\0A\00"

declare ptr @__cxa_allocate_exception(i64)
declare void @__cxa_throw(ptr, ptr, ptr)
declare ptr @__cxa_begin_catch(ptr)
declare void @__cxa_end_catch()
declare i32 @__gxx_personality_v0(...)
declare i32 @printf(ptr, ...)

define i32 @filtered(ptr %type) noinline personality ptr @__gxx_personality_v0 {
  %exception = call ptr @__cxa_allocate_exception(i64 8)
  invoke void @__cxa_throw(ptr %exception, ptr %type, ptr null) to label %never unwind label %pad
never:
  unreachable
pad:
  %landed = landingpad { ptr, i32 } filter [2 x ptr] [ptr @_ZTIi, ptr @_ZTIl]
  %caught = extractvalue { ptr, i32 } %landed, 0
  %selector = extractvalue { ptr, i32 } %landed, 1
  call ptr @__cxa_begin_catch(ptr %caught)
  call void @__cxa_end_catch()
  %sign = ashr i32 %selector, 31
  ret i32 %sign
}

define void @show(ptr %type) personality ptr @__gxx_personality_v0 {
  %taken = invoke i32 @filtered(ptr %type) to label %print unwind label %pad
pad:
  %landed = landingpad { ptr, i32 } catch ptr null
  %caught = extractvalue { ptr, i32 } %landed, 0
  call ptr @__cxa_begin_catch(ptr %caught)
  call void @__cxa_end_catch()
  br label %print
print:
  %outcome = phi i32 [ %taken, %0 ], [ 1, %pad ]
  call i32 (ptr, ...) @printf(ptr @format, i32 %outcome)
  ret void
}

define i32 @main() {
  call void @show(ptr @_ZTIi)
  call void @show(ptr @_ZTIl)
  call void @show(ptr @_ZTIc)
  ret i32 0
}
