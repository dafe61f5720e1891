//! Carries the protocol between machines, with both ends authenticated.
