; Checks globals that need the linker's care: unmangled names, aliases into a variable and to an alias, a body that
; is only a copy of a library's, a keyed constructor, and a variable that only its section refers to.
target triple = "x86_64-pc-linux-gnu"

$keyed = comdat any

@format = private constant [19 x i8] c"%d %d %d %d %d %d\0A\00"
@pair = global [2 x i32] [i32 1, i32 2]
@second = alias i32, getelementptr ([2 x i32], ptr @pair, i64 0, i64 1)
@again = internal alias i32, ptr @second
@keyed = linkonce_odr global i32 0, comdat
@unnamed_by_code = internal constant i32 9, section "listed"
@__start_listed = external hidden constant i32
@llvm.used = appending global [1 x ptr] [ptr @unnamed_by_code], section "llvm.metadata"
@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 65535, ptr @initialise, ptr @keyed }]

declare i32 @"\01printf"(ptr, ...)
declare extern_weak void @absent()

define available_externally i32 @toupper(i32 %letter) noinline {
  %upper = sub i32 %letter, 32
  ret i32 %upper
}

define internal void @initialise() comdat($keyed) {
  store volatile i32 7, ptr @keyed
  ret void
}

define i32 @main() {
  %again = load volatile i32, ptr @again
  %keyed = load volatile i32, ptr @keyed
  %listed = load volatile i32, ptr @__start_listed
  %upper = call i32 @toupper(i32 97)
  %is_absent = icmp eq ptr @absent, null
  %absent = zext i1 %is_absent to i32
  %address = ptrtoint ptr @pair to i32
  %misaligned = and i32 %address, 3
  call i32 (ptr, ...) @"\01printf"(ptr @format, i32 %again, i32 %keyed, i32 %listed, i32 %upper, i32 %absent, i32 %misaligned)
  ret i32 0
}
