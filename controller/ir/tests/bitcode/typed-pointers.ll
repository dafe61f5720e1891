; Types and constant expressions that only LLVM 13 and 14 write.
%visitor = type { void (%visited)*, %visited* }
%visited = type { %visitor, i8 addrspace(256)* }

@visitor = global %visitor zeroinitializer
@weak = extern_weak global i8
@table = external global { [2 x i8*] }
@choice = global i64 select (i1 icmp ult (i8* @weak, i8* inttoptr (i64 9 to i8*)), i64 1, i64 shl (i64 ptrtoint (i8* @weak to i64), i64 2))
@test = global i8 zext (i1 fcmp olt (double fneg (double sitofp (i64 ptrtoint (i8* @weak to i64) to double)), double 1.0) to i8)
@product = global double fmul (double uitofp (i64 ptrtoint (i8* @weak to i64) to double), double 3.0)
@slot = global i8** getelementptr inbounds ({ [2 x i8*] }, { [2 x i8*] }* @table, i32 0, inrange i32 0, i32 1)
@beyond = global i8* getelementptr (i8, i8* @weak, i64 -3)
@lane = global i32 extractelement (<2 x i32> bitcast (i64 ptrtoint (i8* @weak to i64) to <2 x i32>), i8 1)
@changed = global <2 x i32> insertelement (<2 x i32> bitcast (i64 ptrtoint (i8* @weak to i64) to <2 x i32>), i32 5, i32 1)

declare void @callee(i32)

define i64 @f(x86_mmx %x, %visited* byval(%visited) align 16 %copy) {
  call void bitcast (void (i32)* @callee to void (i64)*)(i64 1)
  call void asm inteldialect "nop", ""()
  %bits = bitcast x86_mmx %x to i64
  ret i64 %bits
}
