; error: its target must be defined in the same module
@a = alias i8, ptr @b
@b = external global i8

; error: it is an alias of itself
@a = alias i8, ptr @b
@b = alias i8, ptr getelementptr (i8, ptr @a, i64 1)

; error: its target must be a global
@a = alias i8, ptr null

; error: its resolver must be a function that returns a pointer
@a = ifunc void (), ptr @b
define i8 @b() {
  ret i8 0
}

; error: its resolver must be a function that returns a pointer
@a = ifunc void (), ptr @b
@b = global i8 0

; error: `ptrtoint` cannot turn `ptr` into `double`
@a = global double ptrtoint (ptr @a to double)

; error: a constant can hold only other constants, and no intrinsic or inline assembly
@a = global [1 x ptr] [ptr @llvm.trap]
declare void @llvm.trap()

; error: a `common` variable must start as zero
@a = common global { i8, i32 } { i8 0, i32 1 } ; here
