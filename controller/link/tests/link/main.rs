//! Links at chosen addresses and checks the bytes. Nothing is run.

mod churn;
mod flatness;
mod functions;
mod mutation;
mod objects;
mod pretend;
mod symbols;
mod thread_locals;
mod unloading;
mod variables;
