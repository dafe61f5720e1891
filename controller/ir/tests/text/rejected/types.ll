; error: 1:22: the type `%t` is not defined
@a = external global %t

; error: 1:13: the type `%b` is not defined
%a = type { %b* }

; error: 2:1: `%a` is defined twice
%a = type { i8 }
%a = type { i8 }

; error: 2:1: `%a` contains itself
%outer = type { %a }
%a = type { %b }
%b = type { [1 x %a] }

; error: 2:15: in function @f: expected a type, but no type is named `%t`
define void @f() {
  %a = alloca %t
  ret void
}

; error: 2:12: in function @f: expected a type, but no type is named `%x`
define void @f(i32 %x) {
  %a = add %x, %x
  ret void
}

; error: 1:17: `void` can only be the result of a function
declare void @f(void)

; error: 1:21: nothing can point to `void`; use `ptr`
declare void @f(void*)

; error: 1:17: `ptr*` is not a type; use `ptr`
declare void @f(ptr*)

; error: 1:9: expected a type, found `int`
declare int @f()

; error: 1:22: a type has no bits
@a = external global i0

; error: 1:25: expected `x`, found `i8`
@a = external global [2 i8]

; error: 1:22: `{ i8 }` cannot be a vector's element
@a = external global <2 x { i8 }>

; error: 1:22: a variable cannot have the type `void ()`
@a = external global void ()
