//! Tests of the library, a file for each topic. This binary is its own executor.

mod calls;
mod programs;
