//! Finds the names and brackets in IR text without parsing it.

use std::borrow::Cow;

use super::lexer::unescape;

/// A name, a bracket or a word of IR text. Strings, comments and other punctuation are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// One of `@%$!#`, and what follows it.
    Name(u8, Cow<'a, [u8]>),
    /// A keyword, a number or a label.
    Word(&'a [u8]),
    /// One of `([{<`.
    Open(u8),
    /// One of `)]}>`.
    Close(u8),
    /// `=`.
    Equals,
}

/// The tokens of any text, valid or not, each with its offset.
pub fn tokens(text: &[u8]) -> impl Iterator<Item = (usize, Token<'_>)> {
    let run = |from: usize| {
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"$._-".contains(byte);
        &text[from..][..text[from..].iter().take_while(is_part).count()]
    };
    let before = |from: usize, end: &[u8]| {
        &text[from..][..memchr::memmem::find(&text[from..], end).unwrap_or(text.len() - from)]
    };
    let mut next = 0;
    std::iter::from_fn(move || {
        loop {
            let at = next;
            let (length, token) = match *text.get(at..)? {
                [] => return None,
                [b';', ..] => (before(at, b"\n").len(), None),
                [b'/', b'*', ..] => (before(at + 2, b"*/").len() + 4, None),
                [b'"', ..] => (before(at + 1, b"\"").len() + 2, None),
                [sigil @ (b'@' | b'%' | b'$'), b'"', ..] => {
                    let (raw, mut name) = (before(at + 2, b"\""), Vec::new());
                    unescape(raw, |byte| name.push(byte));
                    (raw.len() + 3, Some(Token::Name(sigil, name.into())))
                }
                [sigil @ (b'@' | b'%' | b'$' | b'!' | b'#'), ..] => {
                    let name = run(at + 1);
                    (name.len() + 1, (!name.is_empty()).then_some(Token::Name(sigil, name.into())))
                }
                [open @ (b'(' | b'[' | b'{' | b'<'), ..] => (1, Some(Token::Open(open))),
                [close @ (b')' | b']' | b'}' | b'>'), ..] => (1, Some(Token::Close(close))),
                [b'=', ..] => (1, Some(Token::Equals)),
                _ => match run(at) {
                    [] => (1, None),
                    word => (word.len(), Some(Token::Word(word))),
                },
            };
            next += length;
            if let Some(token) = token {
                return Some((at, token));
            }
        }
    })
}
