; Types, attribute groups, comdats, globals and metadata may all be defined after their uses.
; expect: { [2 x { i8, i64 }], ptr }
; expect: byval({ i8, i64 })
@outer = external global %outer
@pointer = global ptr @later, comdat($group)
@opaque = external global %hidden
@packed = external global %0

define void @take(ptr byval(%inner) align 8 %copy) #1 comdat {
  store ptr %copy, ptr @pointer, !note !0
  call void @take(ptr byval(%inner) align 8 %copy) #0
  ret void
}

%outer = type { [2 x %inner], ptr }
%0 = type <{ %inner }>
@later = global i8 0
%inner = type { i8, i64 }
%hidden = type opaque
%word = type i64
@word = global %word 5
$group = comdat any
$take = comdat nodeduplicate
attributes #0 = { cold }
attributes #1 = { noinline alignstack=16 "target-features"="+avx2" "flag" uwtable(sync) memory(read, argmem: none) }
!0 = !{}
