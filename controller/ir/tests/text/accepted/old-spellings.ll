; What LLVM 13 printed and LLVM 22 no longer reads.
; expect: (select i1 (icmp eq ptr @weak, ptr null), i64 1, i64 (shl i64 (ptrtoint ptr @weak to i64), i64 2))
; expect: (zext i1 (fcmp olt double (sitofp i64 (ptrtoint ptr @weak to i64) to double), double 0x3FF0000000000000) to i8)
; expect: (getelementptr { [2 x ptr] }, ptr @table, i32 0, i32 0, i32 1)
; expect: %1 = bitcast <1 x i64> %0 to i64
%visitor = type { void (%visited)* }
%visited = type { %visitor }
@visited = global %visited zeroinitializer
@weak = extern_weak global i8
@table = external global { [2 x i8*] }
@choice = global i64 select (i1 icmp eq (i8* @weak, i8* null), i64 1, i64 shl nuw (i64 ptrtoint (i8* @weak to i64), i64 2))
@test = global i8 zext (i1 fcmp olt (double sitofp (i64 ptrtoint (i8* @weak to i64) to double), double 1.0) to i8)
@slot = global i8** getelementptr inbounds ({ [2 x i8*] }, { [2 x i8*] }* @table, i32 0, inrange i32 0, i32 1)

declare void @llvm.dbg.value(metadata, metadata, metadata) argmemonly readnone

define i64 @f(x86_mmx %x) {
  call void @llvm.dbg.value(metadata x86_mmx %x, metadata !0, metadata !DIExpression()), !dbg !0
  tail call ccc void @llvm.dbg.value(metadata x86_mmx %x, metadata !0, metadata !DIExpression())
  bitcast x86_mmx %x to i64
  ret i64 %1
}

!0 = !{}
