; What clang emits around a CUDA kernel, with a stand-in for the runtime. MAGIC differs in each module.
@.str = private constant [4 x i8] c"ptx\00"
@__cuda_fatbin_wrapper = internal constant { i32, ptr } { i32 MAGIC, ptr @.str }, section ".nvFatBinSegment"
@__cuda_gpubin_handle = internal global i32 0
@llvm.global_ctors = appending global [1 x { i32, ptr, ptr }] [{ i32, ptr, ptr } { i32 65535, ptr @__cuda_module_ctor, ptr null }]

declare i32 @__cudaRegisterFatBinary(ptr)

define void @__cuda_module_ctor() {
  %handle = call i32 @__cudaRegisterFatBinary(ptr @__cuda_fatbin_wrapper)
  store i32 %handle, ptr @__cuda_gpubin_handle
  ret void
}

define i32 @handleMAGIC() {
  %handle = load i32, ptr @__cuda_gpubin_handle
  ret i32 %handle
}
