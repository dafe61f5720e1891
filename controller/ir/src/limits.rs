//! Bounds on what a module may hold. Each is far above real use; past one, input is refused.

/// The size of a module file.
pub const FILE_BYTES: usize = u32::MAX as usize;
/// How deeply types, constants and metadata may nest.
pub const NESTING: u32 = 256;
/// The width of an integer type, as in LLVM.
pub const INTEGER_BITS: u32 = 1 << 23;
/// The lanes of a vector type.
pub const VECTOR_LANES: u32 = 1 << 16;
/// The size of any one type.
pub const TYPE_BYTES: u64 = 1 << 61;
/// The size of an initialiser that is not all zero.
pub const INITIALIZER_BYTES: u64 = 1 << 31;
/// The size of a function's fixed allocas together. Cranelift's own limit on a frame is twice this.
pub const FRAME_BYTES: u64 = 1 << 29;
/// The GC roots of one function.
pub const GC_ROOTS: usize = 1 << 16;
/// The length of a decimal integer in IR text, whose conversion takes quadratic time.
pub const DECIMAL_DIGITS: usize = 100_000;
/// How many bytes the constants of one definition may take beyond eight times its text. A few characters can
/// spell a megabyte, as `i8388608 1` does.
pub const SPARE_CONSTANT_BYTES: u64 = 64 << 20;
