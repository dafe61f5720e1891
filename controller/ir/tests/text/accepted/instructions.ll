; Every instruction, with its flags and optional parts.
; expect: <7, undef, 0>
; expect: !"round.tonearest"
; expect: !"rsp"
; expect: cmpxchg ptr %0, i16 1, i16 2 acq_rel volatile, align 2
declare i32 @personality(...)
declare void @may_throw(i32)

define void @arithmetic(i32 %i, float %f, <4 x i32> %v, ptr %p) {
  %1 = add nuw nsw i32 %i, 1
  %2 = sdiv exact i32 %1, -3
  %3 = or disjoint i32 %2, 8
  %4 = fmul nnan ninf nsz arcp contract afn reassoc float %f, 2.0
  %5 = fneg fast float %4
  %6 = fcmp nnan false float %5, %f
  %7 = icmp samesign ult <4 x i32> %v, zeroinitializer
  %8 = select nsz i1 %6, float %4, float %5
  %9 = zext nneg i32 %3 to i64
  %10 = trunc nuw nsw i64 %9 to i8
  %11 = fpext fast float %8 to double
  %12 = ptrtoaddr ptr %p to i64
  %13 = freeze <4 x i1> %7
  %14 = shufflevector <4 x i32> %v, <4 x i32> poison, <3 x i32> <i32 7, i32 poison, i32 0>
  %15 = shufflevector <4 x i32> %v, <4 x i32> %v, <2 x i32> splat (i32 5)
  %16 = shufflevector <4 x i32> %v, <4 x i32> %v, <8 x i32> zeroinitializer
  %17 = extractelement <3 x i32> %14, i8 %10
  %18 = insertelement <4 x i32> %v, i32 %17, i64 0
  %19 = getelementptr nusw nuw [4 x i8], ptr %p, i64 1, <4 x i32> %18, !n !0, !other\2Dname !{}
  %20 = insertvalue { i8, [2 x i32] } poison, i32 %i, 1, 1
  %21 = extractvalue { i8, [2 x i32] } %20, 1, !n !0
  ret void, !n !0
}

define void @memory(ptr %p, i64 %n) {
  %one = alloca i64
  %many = alloca i8, i64 %n, align 32, addrspace(0), !n !0
  %plain = load volatile x86_fp80, ptr %p, !n !0
  store x86_fp80 %plain, ptr %many
  %atomic = load atomic volatile i32, ptr %p syncscope("singlethread") acquire, align 4
  store atomic i32 %atomic, ptr %one seq_cst, align 8, !n !0
  fence syncscope("singlethread") release
  cmpxchg weak volatile ptr %p, i16 1, i16 2 acq_rel monotonic
  atomicrmw volatile uinc_wrap ptr %p, i64 %n monotonic, align 16
  atomicrmw fadd ptr %p, double 1.0 seq_cst
  va_arg ptr %p, double
  unreachable
}

define i32 @control(i32 %x) personality ptr @personality {
entry:
  switch i32 %x, label %asm [ i32 0, label %try i32 -1, label %done ], !n !0
try:
  invoke void @may_throw(i32 noundef range(i32 0, 1) %x) noinline to label %done unwind label %pad
pad:
  %caught = landingpad { ptr, i32 } cleanup catch ptr null filter [1 x ptr] [ptr @control] filter [0 x ptr] zeroinitializer
  resume { ptr, i32 } %caught
asm:
  callbr void asm sideeffect alignstack inteldialect "jmp ${0:l}", "!i"() to label %cleanup [label %done]
cleanup:
  br i1 true, label %done, label %cleanup
done:
  %result = phi i32 [ 0, %entry ], [ 1, %try ], [ 2, %asm ], [ 3, %cleanup ], !n !0
  ret i32 %result
}

define void @forward(ptr %p, ...) {
  musttail call void (ptr, ...) @forward(ptr %p, ...)
  ret void
}

; No intrinsic here is declared.
define double @intrinsics(ptr %p, double %d) strictfp {
  call void @llvm.assume(i1 true) [ "align"(ptr %p, i64 8), "nonnull"(ptr %p) ]
  %sp = notail call i64 @llvm.read_register.i64(metadata !1)
  %bits = tail call i64 @"llvm.ctpop.i64"(i64 %sp)
  %sum = call fast double @llvm.experimental.constrained.fadd.f64(double %d, double %d, metadata !"round.tonearest", metadata !"fpexcept.strict") strictfp
  ret double %sum
}

!0 = !{}
!1 = !{!"rsp"}
