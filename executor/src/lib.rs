//! The process that runs farjit's code, and its supervisor.
