//! CLIF to an artifact.
