; Checks llvm.experimental.cttz.elts, which vectorised searches end with.
@format = constant [8 x i8] c"%ld %d\0A\00"
@lanes = global <8 x i16> <i16 0, i16 0, i16 0, i16 7, i16 0, i16 1, i16 0, i16 0>
declare i32 @printf(ptr, ...)

define i32 @main() {
  %lanes = load volatile <8 x i16>, ptr @lanes
  %set = icmp ne <8 x i16> %lanes, zeroinitializer
  %none = icmp sgt <8 x i16> %lanes, splat (i16 100)
  %first = call i64 @llvm.experimental.cttz.elts.i64.v8i1(<8 x i1> %set, i1 false)
  %past = call i32 @llvm.experimental.cttz.elts.i32.v8i1(<8 x i1> %none, i1 false)
  call i32 (ptr, ...) @printf(ptr @format, i64 %first, i32 %past)
  ret i32 0
}
