//! Tests of the library, a file for each topic. This binary is its own executor.

mod calls;
mod examples;
mod kit;
mod modules;
mod programs;
mod removal;
mod soaks;
mod testing;
