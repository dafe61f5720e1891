//! LLVM IR to CLIF.
