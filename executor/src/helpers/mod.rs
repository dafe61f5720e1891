//! Routines that compiled code calls by names that start with `farjit.`.

pub(crate) fn lookup(_name: &[u8]) -> Option<usize> {
    None
}
