//! The text of one unit's names, in one buffer.

/// A part of a [`Text`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span {
    start: u32,
    len: u32,
}

impl Span {
    pub fn part(self, start: usize, len: usize) -> Self {
        Self { start: self.start + start as u32, len: len as u32 }
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

#[derive(Default)]
pub(crate) struct Text(Vec<u8>);

impl Text {
    /// Fails once the names outgrow what a [`Span`] can address.
    pub fn store(&mut self, text: &[u8]) -> Result<Span, &'static str> {
        let end = u32::try_from(self.0.len() + text.len()).map_err(|_| "more than 4 GiB of symbol names")?;
        self.0.extend_from_slice(text);
        Ok(Span { start: end - text.len() as u32, len: text.len() as u32 })
    }
}

impl std::ops::Index<Span> for Text {
    type Output = [u8];

    fn index(&self, span: Span) -> &[u8] {
        &self.0[span.start as usize..][..span.len as usize]
    }
}
