; Checks where roots that are not pointers lie in the frame, in IR with typed pointers and a computed goto.
; oracle: clang-14
; stdout: roots 4 described 2 metadata 5 at 16 32 64 72 zero 0
%Map = type { i32, i32, [0 x i64] }
%Entry = type { %Entry*, %Map* }
@llvm_gc_root_chain = external global %Entry*
@target = global i8* blockaddress(@main, %show)
@format = constant [64 x i8] c"roots %d described %d metadata %ld at %ld %ld %ld %ld zero %ld\0A\00"

define i32 @main() gc "shadow-stack" {
  %plain = alloca i8*
  %byte = alloca i8
  %record = alloca { <4 x i32>, i64 }
  %last = alloca i64
  ; LLVM crashes if it has to clear a root that is not a pointer.
  store i8 0, i8* %byte
  store { <4 x i32>, i64 } zeroinitializer, { <4 x i32>, i64 }* %record
  store i64 0, i64* %last
  %byte.root = bitcast i8* %byte to i8**
  %record.root = bitcast { <4 x i32>, i64 }* %record to i8**
  %last.root = bitcast i64* %last to i8**
  call void @llvm.gcroot(i8** %plain, i8* null)
  call void @llvm.gcroot(i8** %byte.root, i8* inttoptr (i64 5 to i8*))
  call void @llvm.gcroot(i8** %last.root, i8* null)
  call void @llvm.gcroot(i8** %record.root, i8* bitcast (i8** @target to i8*))
  call i32 @getpid()
  %target = load i8*, i8** @target
  indirectbr i8* %target, [label %wrong, label %show]
wrong:
  ret i32 1
show:
  %entry = load %Entry*, %Entry** @llvm_gc_root_chain
  %map.field = getelementptr %Entry, %Entry* %entry, i32 0, i32 1
  %map = load %Map*, %Map** %map.field
  %header = load %Map, %Map* %map
  %roots = extractvalue %Map %header, 0
  %described = extractvalue %Map %header, 1
  %metadata.field = getelementptr %Map, %Map* %map, i32 0, i32 2, i32 0
  %metadata = load i64, i64* %metadata.field
  %at.byte = call i64 @offset(%Entry* %entry, i8** %byte.root)
  %at.record = call i64 @offset(%Entry* %entry, i8** %record.root)
  %at.plain = call i64 @offset(%Entry* %entry, i8** %plain)
  %at.last = call i64 @offset(%Entry* %entry, i8** %last.root)
  %zero = load i8*, i8** %plain
  %format = getelementptr [64 x i8], [64 x i8]* @format, i32 0, i32 0
  call i32 (i8*, ...) @printf(i8* %format, i32 %roots, i32 %described, i64 %metadata,
                              i64 %at.byte, i64 %at.record, i64 %at.plain, i64 %at.last, i8* %zero)
  ret i32 0
}

define i64 @offset(%Entry* %entry, i8** %root) {
  %from = ptrtoint %Entry* %entry to i64
  %to = ptrtoint i8** %root to i64
  %offset = sub i64 %to, %from
  ret i64 %offset
}

declare void @llvm.gcroot(i8**, i8*)
declare i32 @printf(i8*, ...)
declare i32 @getpid()
