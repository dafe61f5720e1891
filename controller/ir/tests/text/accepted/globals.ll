; Every clause of a header, and the things at the top level that are skipped.
; expect: module asm "first:\0A\09nop"
; expect: blockaddress(@jumps, %b2)
source_filename = "globals.c"
target datalayout = "e-m:e-p270:32:32-p271:32:32-p272:64:64-i64:64-i128:128-f80:128-n8:16:32:64-S128"
target triple = "x86_64-pc-linux-gnu"

module asm "first:"
module asm "\09nop"

@a = weak_odr dso_local hidden thread_local(initialexec) local_unnamed_addr global i32 1, section ".x", align 16, !n !0
@b = external dso_preemptable protected addrspace(1) externally_initialized constant i8, code_model "large" "k"="v"
@c = common global i64 0, partition "p", no_sanitize_address #0
@d = extern_weak global ptr
@table = internal unnamed_addr constant [2 x ptr] [ptr blockaddress(@jumps, %last), ptr blockaddress(@jumps, %1)]
@relative = constant i32 trunc (i64 sub (i64 ptrtoint (ptr dso_local_equivalent @jumps to i64), i64 ptrtoint (ptr @c to i64)) to i32)
@inside = constant ptr getelementptr inbounds nuw inrange(-8, 8) (i8, ptr @table, i64 8), align 8
@alias = weak alias void (ptr), ptr @jumps
@chosen = internal ifunc void (), ptr @choose

declare !n !0 extern_weak fastcc noundef signext i8 @declared(i8 zeroext %named, ptr byval(i8) "x"="y", i32 inreg) nounwind

define internal cc 9 nonnull align 8 ptr @cold() unnamed_addr addrspace(0) cold section ".t" align 64 gc "shadow-stack" !n !0 {
  ret ptr blockaddress(@jumps, %last)
}

define ptr @choose() {
  ret ptr @cold
}

define void @jumps(ptr %to) {
  indirectbr ptr %to, [label %last, label %1]
1:
  indirectbr ptr blockaddress(@jumps, %last), [label %last]
last:
  store ptr %to, ptr %to
  ret void
  uselistorder ptr %to, { 2, 0, 1 }
}

@c.user = constant ptr @c
uselistorder ptr @c, { 1, 0 }
attributes #0 = { "a"="b" }
!0 = distinct !{!0, i32 1, ptr @a, null}
^0 = module: (path: "a)b.o", hash: (0, 0, 0, 0, 0))
^1 = flags: 8
^2 = blockcount: 0
