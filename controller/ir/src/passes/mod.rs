//! Rewrites of one body.
