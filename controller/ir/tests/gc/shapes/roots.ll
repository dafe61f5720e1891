; A frame takes 16 bytes and 8 for each cell. Pushing it takes three stores, and each pop one.
declare void @collect() nounwind
declare void @take(ptr) nounwind

; expect: allocas [], stores 0
; Nothing can see these roots.
define ptr @f(ptr %object) {
  %root = call ptr @llvm.farjit.gc.root()
  %block = call ptr @llvm.farjit.gc.args(i32 4)
  %empty = call ptr @llvm.farjit.gc.args(i32 0)
  store ptr %object, ptr %block
  call void @take(ptr %empty)
  store ptr %object, ptr %root
  call void @llvm.farjit.gc.kill(ptr %root)
  ret ptr %object
}

; expect: allocas [24], stores 5
; The first store is overwritten before any collection, and the last comes after all.
define void @f(ptr %a, ptr %b) {
  %root = call ptr @llvm.farjit.gc.root()
  store ptr %a, ptr %root
  store ptr %b, ptr %root
  call void @collect()
  store ptr %a, ptr %root
  ret void
}

; expect: allocas [24], stores 5
; A flush keeps a store.
define void @f(ptr %a) {
  %root = call ptr @llvm.farjit.gc.root()
  store ptr %a, ptr %root
  call void @llvm.farjit.gc.flush()
  ret void
}

; expect: allocas [24], stores 5
; Three roots hold one object.
define ptr @f(ptr %a) {
  %first = call ptr @llvm.farjit.gc.root()
  %second = call ptr @llvm.farjit.gc.root()
  %third = call ptr @llvm.farjit.gc.root()
  store ptr %a, ptr %first
  store ptr %a, ptr %second
  call void @collect()
  %moved = load ptr, ptr %second
  store ptr %moved, ptr %third
  call void @collect()
  %result = load ptr, ptr %third
  ret ptr %result
}

; expect: allocas [40], stores 10
; Blocks of one, two and three roots, one after another, take three cells.
define void @f(ptr %a, ptr %b, ptr %c, ptr %d, ptr %e, ptr %f) {
  %one = call ptr @llvm.farjit.gc.args(i32 1)
  store ptr %a, ptr %one
  call void @take(ptr %one)
  %two = call ptr @llvm.farjit.gc.args(i32 2)
  %two.1 = getelementptr ptr, ptr %two, i64 1
  store ptr %b, ptr %two
  store ptr %c, ptr %two.1
  call void @take(ptr %two)
  %three = call ptr @llvm.farjit.gc.args(i32 3)
  %three.1 = getelementptr i8, ptr %three, i64 8
  %three.2 = getelementptr [3 x ptr], ptr %three, i64 0, i64 2
  store ptr %d, ptr %three
  store ptr %e, ptr %three.1
  store ptr %f, ptr %three.2
  call void @take(ptr %three)
  ret void
}

; expect: allocas [24], stores 7
; A kill frees a root's cell for the next.
define void @f(ptr %a, ptr %b) {
  %first = call ptr @llvm.farjit.gc.root()
  %second = call ptr @llvm.farjit.gc.root()
  store ptr %a, ptr %first
  call void @collect()
  call void @llvm.farjit.gc.kill(ptr %first)
  store ptr %b, ptr %second
  call void @collect()
  call void @llvm.farjit.gc.kill(ptr %second)
  ret void
}

; expect: allocas [32], stores 5
; A root whose address is given away shares with none.
define void @f(ptr %a) {
  %first = call ptr @llvm.farjit.gc.root()
  %second = call ptr @llvm.farjit.gc.root()
  call void @take(ptr %first)
  call void @llvm.farjit.gc.kill(ptr %first)
  store ptr %a, ptr %second
  call void @collect()
  ret void
}
