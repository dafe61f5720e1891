; Debug records are left out, and take no number.
; expect: %1 = add i32 %0, i32 1
define i32 @f(i32 %x) !dbg !3 {
    #dbg_value(i32 %x, !5, !DIExpression(DW_OP_plus_uconst, 1), !6)
  add i32 %x, 1, !dbg !DILocation(line: 2, scope: !3)
    #dbg_value(!DIArgList(i32 %x, i32 %1), !5, !DIExpression(DW_OP_LLVM_arg, 0, DW_OP_LLVM_arg, 1, DW_OP_plus), !6)
  ret i32 %1, !dbg !6
}

!llvm.dbg.cu = !{!0}
!llvm.module.flags = !{!2}
!0 = distinct !DICompileUnit(language: DW_LANG_C11, file: !1, emissionKind: FullDebug)
!1 = !DIFile(filename: "a(.c", directory: "/*")
!2 = !{i32 2, !"Debug Info Version", i32 3}
!3 = distinct !DISubprogram(name: "f", type: !4, spFlags: DISPFlagDefinition, unit: !0)
!4 = !DISubroutineType(types: !{})
!5 = !DILocalVariable(name: "x", scope: !3)
!6 = !DILocation(line: 1, scope: !3)
