//! Runs machine code in real executors, which are this test program executed again.

#[macro_use]
mod harness;

mod lanes;
mod lazy_calls;
mod lifetime;
mod native_process;
mod relay;
mod set_up;
