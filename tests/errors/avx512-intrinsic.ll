; error: @llvm.x86.avx512.pshuf.b.512
; error: not supported
define i32 @main(i32 %n) {
  call <64 x i8> @llvm.x86.avx512.pshuf.b.512(<64 x i8> zeroinitializer, <64 x i8> zeroinitializer)
  ret i32 0
}
