//! Tests of the readers, the verifier and the passes, in one binary so that it is linked once.

mod agreement;
mod bitcode;
mod text;
mod analysis;
mod interpreter;
mod promote;
mod support;
mod verify;
