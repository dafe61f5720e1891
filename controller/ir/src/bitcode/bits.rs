//! Numbers packed at any bit position, read a word at a time.
//!
//! Past the end of the bytes every bit reads as zero, so that no read can fail: callers check the position once
//! for each record instead.

/// How one number is stored. Literals, fixed widths and variable widths share a form, so that reading one takes no
/// branch on which it is.
#[derive(Clone, Copy)]
pub struct Encoding {
    /// The value of a literal, and otherwise 0.
    literal: u64,
    mask: u32,
    /// The bit of a chunk that says another follows, or 0 if the width is fixed.
    more: u32,
    width: u32,
}

impl Encoding {
    pub const WIDEST: u64 = 32;
    /// What a record without an abbreviation uses throughout.
    pub const PLAIN: Self = Self::variable(6);

    pub const fn literal(literal: u64) -> Self {
        Self { literal, mask: 0, more: 0, width: 0 }
    }

    pub const fn fixed(width: u32) -> Self {
        Self { literal: 0, mask: ((1u64 << width) - 1) as u32, more: 0, width }
    }

    pub const fn variable(width: u32) -> Self {
        Self { more: ((1u64 << width) >> 1) as u32, ..Self::fixed(width) }
    }

    /// The fewest bits that a number takes.
    pub fn width(self) -> usize {
        self.width as usize
    }
}

#[derive(Clone, Copy)]
pub struct Bits<'a> {
    bytes: &'a [u8],
    pub position: usize,
}

impl<'a> Bits<'a> {
    /// How many bits of a peeked word are sure to be real.
    const PEEKED: u32 = 57;

    pub fn new(bytes: &'a [u8], position: usize) -> Self {
        Self { bytes, position }
    }

    #[inline(always)]
    fn peek(&self) -> u64 {
        let at = self.position / 8;
        let word = match self.bytes.get(at..at + 8).and_then(<[u8]>::first_chunk) {
            Some(&word) => u64::from_le_bytes(word),
            None => last_word(self.bytes, at),
        };
        word >> (self.position % 8)
    }

    #[inline(always)]
    fn chunk(&mut self, encoding: &Encoding) -> u32 {
        let chunk = self.peek() as u32 & encoding.mask;
        self.position += encoding.width();
        chunk
    }

    #[inline(always)]
    pub fn read(&mut self, encoding: &Encoding) -> u64 {
        let mut chunk = self.chunk(encoding);
        if chunk & encoding.more == 0 {
            return u64::from(chunk) | encoding.literal;
        }
        let (mut value, mut shift) = (u64::from(chunk ^ encoding.more), 0u32);
        while chunk & encoding.more != 0 {
            chunk = self.chunk(encoding);
            shift = shift.wrapping_add(encoding.width - 1);
            value |= u64::from(chunk & !encoding.more).wrapping_shl(shift);
        }
        value
    }

    #[inline(always)]
    pub fn fixed(&mut self, width: u32) -> u64 {
        self.read(&Encoding::fixed(width))
    }

    #[inline(always)]
    pub fn variable(&mut self, width: u32) -> u64 {
        self.read(&Encoding::variable(width))
    }

    /// Passes over `count` numbers.
    #[inline]
    pub fn skip(&mut self, encoding: &Encoding, mut count: usize) {
        if encoding.more == 0 {
            self.position += count * encoding.width();
            return;
        }
        if encoding.width == Encoding::PLAIN.width {
            // Each chunk without its top bit ends a number, so a word of chunks is counted at once.
            const CHUNKS: usize = (Bits::PEEKED / 6) as usize;
            const TOP_BITS: u64 = ((1 << (6 * CHUNKS)) - 1) / 0x3f * 0x20;
            while count >= CHUNKS {
                count -= (!self.peek() & TOP_BITS).count_ones() as usize;
                self.position += 6 * CHUNKS;
            }
        }
        for _ in 0..count {
            while self.chunk(encoding) & encoding.more != 0 {}
        }
    }

    pub fn align_to_word(&mut self) {
        self.position = self.position.next_multiple_of(32);
    }

    /// Takes whole bytes from an aligned position.
    pub fn bytes(&mut self, len: usize) -> Option<&'a [u8]> {
        let bytes = self.bytes.get(self.position / 8..)?.get(..len)?;
        self.position += 8 * len;
        Some(bytes)
    }
}

#[cold]
fn last_word(bytes: &[u8], at: usize) -> u64 {
    bytes.get(at..).unwrap_or_default().iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pack(numbers: &[u64], width: u32, start: usize) -> (Vec<u8>, usize) {
        let mut bits = vec![false; start];
        for &number in numbers {
            let mut rest = number;
            loop {
                bits.extend((0..width - 1).map(|bit| rest >> bit & 1 == 1));
                rest >>= width - 1;
                bits.push(rest != 0);
                if rest == 0 {
                    break;
                }
            }
        }
        let byte = |bits: &[bool]| bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit));
        (bits.chunks(8).map(byte).collect(), bits.len())
    }

    #[test]
    fn reading_and_skipping_variable_numbers_agree_with_packing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let width = if random.bool() { 6 } else { random.u32(2..=32) };
            let numbers: Vec<u64> = (0..random.usize(..40)).map(|_| random.u64(..) >> random.u32(..64)).collect();
            let start = random.usize(..8);
            let (bytes, end) = pack(&numbers, width, start);

            let (mut reader, mut skipper) = (Bits::new(&bytes, start), Bits::new(&bytes, start));
            assert_eq!(numbers.iter().map(|_| reader.variable(width)).collect::<Vec<_>>(), numbers);
            skipper.skip(&Encoding::variable(width), numbers.len());
            assert_eq!((reader.position, skipper.position), (end, end));
        }
    }
}
