//! The text of a module as a whole: where an offset lies in it, and whether it is IR at all.

use std::sync::OnceLock;

use memchr::{memchr_iter, memrchr};

use crate::{Error, Position, Source};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// The distance between checkpoints.
const STRIDE: usize = 4096;
/// How many bytes an excerpt shows on each side of its place.
const CONTEXT: usize = 72;

pub(super) struct File {
    source: Source,
    /// Made for the first error, so that a module with many errors is not counted through for each.
    checkpoints: OnceLock<Vec<Line>>,
}

#[derive(Clone, Copy)]
struct Line {
    number: usize,
    start: usize,
}

impl File {
    pub fn new(source: Source) -> Self {
        Self { source, checkpoints: OnceLock::new() }
    }

    pub fn bytes(&self) -> &[u8] {
        (*self.source).as_ref()
    }

    /// Where the text begins, after any byte-order mark.
    pub fn start(&self) -> usize {
        if self.bytes().starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 }
    }

    pub fn position(&self, offset: usize) -> Position {
        let text = self.bytes();
        // The end of the file is shown after the last thing in it, not on an empty line.
        let offset = if offset < text.len() { offset } else { text.trim_ascii_end().len() };
        let line = self.line(offset);
        let start = line.start.min(offset);
        let width = match &text[start..offset] {
            before if before.len() <= STRIDE => String::from_utf8_lossy(before).chars().count(),
            before => before.len(),
        };

        let from = start.max(offset.saturating_sub(CONTEXT));
        let mut excerpt = String::from(if from > start { "..." } else { "" });
        excerpt += &printable(&text[from..offset]);
        let caret = excerpt.chars().count();
        let rest = text[offset..].iter().take(CONTEXT + 1).take_while(|byte| !matches!(byte, b'\n' | b'\r')).count();
        excerpt += &printable(&text[offset..offset + rest.min(CONTEXT)]);
        if rest > CONTEXT {
            excerpt += "...";
        }
        Position { line: line.number as u32, column: (width as u32).saturating_add(1), excerpt, caret }
    }

    pub fn line_number(&self, offset: usize) -> u32 {
        self.line(offset).number as u32
    }

    fn line(&self, offset: usize) -> Line {
        let text = self.bytes();
        let walk = |line: Line, from: usize, to: usize| Line {
            number: line.number + memchr_iter(b'\n', &text[from..to]).count(),
            start: memrchr(b'\n', &text[from..to]).map_or(line.start, |at| from + at + 1),
        };
        let checkpoints = self.checkpoints.get_or_init(|| {
            let mut lines = vec![Line { number: 1, start: self.start() }];
            for at in 0..text.len() / STRIDE {
                lines.push(walk(lines[at], at * STRIDE, (at + 1) * STRIDE));
            }
            lines
        });
        walk(checkpoints[offset / STRIDE], offset / STRIDE * STRIDE, offset)
    }

    /// Refuses a file that is plainly not text, or is empty.
    pub fn check_is_text(&self) -> Result<(), Error> {
        let text = &self.bytes()[self.start()..];
        let cause = match text {
            _ if text.trim_ascii_start().is_empty() => "the file is empty",
            [0x7F, b'E', b'L', b'F', ..] => "this is an ELF file, not LLVM IR",
            [b'!', b'<', b'a', b'r', b'c', b'h', b'>', ..] => "this is an archive, not LLVM IR",
            [0xCE | 0xCF, 0xFA, 0xED, 0xFE, ..] => "this is a Mach-O file, not LLVM IR",
            [0, b'a', b's', b'm', ..] => "this is a WebAssembly file, not LLVM IR",
            [0x1F, 0x8B, ..] | [0x28, 0xB5, 0x2F, 0xFD, ..] | [0xFD, b'7', b'z', b'X', b'Z', ..] => {
                "this is a compressed file, not LLVM IR; unpack it first"
            }
            [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [b'\t'..=b'~', 0, _, 0, ..] | [0, b'\t'..=b'~', 0, ..] => {
                "this file is in UTF-16, but LLVM IR is UTF-8; convert it with `iconv -f UTF-16 -t UTF-8`"
            }
            [0, 0, 0, 0, ..] => "this is a binary file, not LLVM IR",
            _ => return Ok(()),
        };
        Err(Error::malformed(cause))
    }
}

/// What a file seems to be, given its `text` from the first token on, which does not begin LLVM IR.
pub(super) fn other_language(text: &[u8]) -> Option<&'static str> {
    const C: &str = "C or C++ source; compile it with `clang -S -emit-llvm`";
    const RUST: &str = "Rust source; compile it with `rustc --emit=llvm-ir`";
    const OPENINGS: &[(&str, &[&str])] = &[
        (RUST, &["fn ", "use ", "pub ", "mod ", "#[", "#![", "//!"]),
        ("a script", &["#!"]),
        ("assembly", &[".file", ".text", ".section", ".globl", ".intel_syntax"]),
        (C, &["#include", "#define", "#if", "#pragma", "int ", "void ", "static ", "extern ", "typedef ", "struct "]),
        ("source code in another language (comments in LLVM IR begin with `;`)", &["//"]),
    ];
    let head = &text[..text.len().min(256)];
    if head.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return Some("binary data");
    }
    let opens_with = |opening: &&str| head.starts_with(opening.as_bytes());
    OPENINGS.iter().find(|(_, openings)| openings.iter().any(opens_with)).map(|&(language, _)| language)
}

/// Text that is safe for a terminal, with one column to a character.
pub(super) fn printable(text: &[u8]) -> String {
    let shown = |c: char| match c {
        '\t' | '\n' | '\r' => ' ',
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    String::from_utf8_lossy(text).chars().map(shown).collect()
}
