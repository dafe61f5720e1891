//! Tests of the library, a file for each topic. This binary is its own executor.

mod callbacks;
mod calls;
mod cranelift;
mod examples;
mod kit;
mod modules;
mod placement;
mod programs;
mod removal;
mod reuse;
mod soaks;
mod testing;
