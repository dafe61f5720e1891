//! farjit's paired-process tests and benchmark.
