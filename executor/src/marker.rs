//! How a process learns that it is to be an executor, and which descriptor is its socket.
//!
//! The arguments and environment belong to the program, so the news travels in the path given to `execve`,
//! which the kernel passes on as `AT_EXECFN`. It is spelt in components that lead nowhere: a fixed
//! prefix, then the descriptor in binary.

use std::os::fd::RawFd;

const PREFIX: &[u8] = b"/..//../";
const ZERO: &[u8] = b"./";
const ONE: &[u8] = b".//";
const END: &[u8] = b"..";

pub(crate) fn mark(absolute_path: &[u8], socket: RawFd) -> Vec<u8> {
    let bits =
        (0..RawFd::BITS - socket.leading_zeros()).rev().map(|bit| if socket >> bit & 1 == 1 { ONE } else { ZERO });
    [PREFIX].into_iter().chain(bits).chain([END, absolute_path]).flatten().copied().collect()
}

/// The socket that a marked path names, and the length of the mark.
pub(crate) fn parse(path: &[u8]) -> Option<(RawFd, usize)> {
    let mut rest = path.strip_prefix(PREFIX)?;
    let mut socket: RawFd = 0;
    while !rest.starts_with(END) {
        let one = rest.starts_with(ONE);
        rest = rest.strip_prefix(if one { ONE } else { ZERO })?;
        socket = socket.checked_mul(2)? + RawFd::from(one);
    }
    Some((socket, path.len() - rest.len() + END.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_gives_back_its_descriptor_and_path() {
        for socket in [0, 1, 3, 4, 1023, RawFd::MAX] {
            let marked = mark(b"/./bin/x", socket);
            let (found, length) = parse(&marked).unwrap();
            assert_eq!((found, &marked[length..]), (socket, &b"/./bin/x"[..]));
        }
        assert_eq!(parse(b"/..//../bin/x"), None);
    }
}
