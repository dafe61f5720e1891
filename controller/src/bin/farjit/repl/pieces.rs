//! Cuts the IR text between two commands into the modules that it is added as.
//!
//! Each definition is a module by itself, so that it fails, is replaced and is undone by itself. One that names
//! something defined further on takes everything up to there with it.

use std::borrow::Cow;

use farjit_ir::passes::incremental::Scope;
use farjit_ir::{Token, tokens};
use rustc_hash::FxHashMap;

/// A global's or a type's name, with its sigil.
type Name<'a> = (u8, Cow<'a, [u8]>);

/// Lines of IR, gathered into definitions and declarations.
#[derive(Default)]
pub struct Pieces {
    finished: Vec<String>,
    current: String,
    depth: usize,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Empty,
    /// It is whole whenever its brackets are closed.
    Whole,
    BeforeParameters,
    BeforeBody,
}

impl Pieces {
    pub fn add_line(&mut self, line: &str) {
        for (_, token) in tokens(line.as_bytes()) {
            match token {
                Token::Open(_) => self.depth += 1,
                Token::Close(_) => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
            self.state = match (self.state, token) {
                (State::Empty | State::Whole, Token::Word(b"define")) if self.depth == 0 => State::BeforeParameters,
                (State::BeforeParameters, Token::Name(b'@', _)) => State::BeforeBody,
                (State::BeforeBody, Token::Close(b'}')) if self.depth == 0 => State::Whole,
                (State::Empty, _) => State::Whole,
                (state, _) => state,
            };
        }
        let is_blank = line.trim_start().is_empty() || line.trim_start().starts_with(';');
        if is_blank && self.current.is_empty() {
            return;
        }
        self.current.extend([line, "\n"]);
        if matches!(self.state, State::Empty | State::Whole) && self.depth == 0 {
            self.finish();
        }
    }

    /// Whether a definition has been begun, and needs more lines.
    pub fn is_open(&self) -> bool {
        !self.current.is_empty()
    }

    fn finish(&mut self) {
        self.finished.extend(Some(std::mem::take(&mut self.current)).filter(|text| !text.is_empty()));
        (self.depth, self.state) = Default::default();
    }

    /// Takes out all that has been gathered.
    pub fn modules(&mut self, scope: &Scope) -> Vec<String> {
        let is_known = |sigil, name: &[u8]| {
            if sigil == b'%' { scope.find_type(name).is_some() } else { scope.find(name).is_some() }
        };
        self.finish();
        let pieces = std::mem::take(&mut self.finished);
        if pieces.iter().any(|piece| belongs_to_a_whole_module(piece)) {
            return vec![pieces.concat()];
        }
        let mut first_definitions = FxHashMap::default();
        for (place, piece) in pieces.iter().enumerate() {
            first_definitions.entry(defined_name(piece)).or_insert(place);
        }
        let (mut modules, mut start, mut end) = (Vec::new(), 0, 0);
        for (place, piece) in pieces.iter().enumerate() {
            let unknown = names(piece).filter(|(sigil, name)| !is_known(*sigil, name));
            let needed = unknown.filter_map(|name| first_definitions.get(&Some(name)).copied());
            end = needed.fold(end.max(place), usize::max);
            if end == place {
                modules.push(pieces[start..=end].concat());
                start = end + 1;
            }
        }
        modules
    }
}

fn names(piece: &str) -> impl Iterator<Item = Name<'_>> {
    tokens(piece.as_bytes()).filter_map(|(_, token)| match token {
        Token::Name(sigil, name) => Some((sigil, name)),
        _ => None,
    })
}

fn defined_name(piece: &str) -> Option<Name<'_>> {
    names(piece).find(|&(sigil, _)| sigil == b'@' || piece.trim_start().starts_with('%'))
}

/// Whether it means something only to the rest of its module, as the lines that compilers write do.
fn belongs_to_a_whole_module(piece: &str) -> bool {
    match tokens(piece.as_bytes()).next() {
        Some((_, Token::Word(b"target" | b"source_filename" | b"attributes" | b"module"))) => true,
        Some((_, Token::Name(sigil, name))) => {
            matches!(sigil, b'!' | b'$') || (sigil == b'@' && name.iter().all(u8::is_ascii_digit))
        }
        _ => false,
    }
}
