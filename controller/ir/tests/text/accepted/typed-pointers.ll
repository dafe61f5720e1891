; Typed pointers, through which types may refer to themselves.
; expect: { i32, ptr, ptr, ptr }
; expect: ptr addrspace(256)
%node = type { i32, %node*, void (%tree*)*, [2 x %node]* }
%tree = type { %node, %tree** }

@root = global %node { i32 1, %node* @root, void (%tree*)* null, [2 x %node]* bitcast (%node* @root to [2 x %node]*) }
@same = alias i8, bitcast (%node* @root to i8*)
@next = alias %node*, getelementptr (%node, %node* @root, i64 0, i32 1)

declare i32 @loose(...)

define i32 @walk(%node* %node, i32 addrspace(256)* %segment, i32 (i8*, ...) * %print) {
  %slot = getelementptr inbounds %node, %node* %node, i64 0, i32 1
  %next = load %node*, %node** %slot
  %guard = load i32, i32 addrspace(256)* %segment
  %1 = call i32 (i8*, ...) %print(i8* null, i32 %guard)
  %2 = call i32 bitcast (i32 (...)* @loose to i32 (i32)*)(i32 %1)
  %3 = call i64 @loose(double 1.0)
  ret i32 %2
}
