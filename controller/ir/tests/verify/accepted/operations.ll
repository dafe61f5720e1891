@data = global [2 x i8] zeroinitializer
@inner = alias i8, ptr getelementptr (i8, ptr @outer, i64 1)
@outer = alias i8, ptr @data
@picked = ifunc void (), ptr @resolver

define ptr @resolver() {
  ret ptr null
}

define void @shapes(<2 x ptr> %pointers, <1 x ptr> %pointer, <2 x i1> %mask, i1 %c) {
  %a = getelementptr { i8, [2 x i16] }, ptr null, <2 x i64> zeroinitializer, <2 x i32> <i32 1, i32 1>, i8 1
  %b = select <2 x i1> %mask, <2 x ptr> %a, <2 x ptr> %pointers
  %d = select i1 %c, <2 x ptr> %a, <2 x ptr> %b
  %e = icmp ult <2 x ptr> %a, %d
  %f = bitcast <2 x i1> %e to i2
  %g = bitcast <1 x ptr> %pointer to ptr
  %h = shufflevector <2 x i1> %e, <2 x i1> %e, <3 x i32> <i32 3, i32 poison, i32 0>
  %i = atomicrmw fadd ptr %g, <2 x half> zeroinitializer monotonic
  %j = atomicrmw xchg ptr %g, ptr %g acq_rel
  %k = call { i8, i8 } asm "", "=r,=*m,=r,0,~{memory}"(ptr elementtype(i8) %g, i8 0)
  ret void
}

define tailcc i8 @tail_calls_may_change_parameters() {
  %r = musttail call tailcc i8 @resolver(i64 1)
  ret i8 %r
}
