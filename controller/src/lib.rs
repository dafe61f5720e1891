//! An out-of-process JIT for LLVM IR and native objects.
