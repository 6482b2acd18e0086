//! Source files: their encodings, and the line and column of an offset.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;

use irc_ir::{Error, Result, SourceLoc};

/// The text of a file in UTF-8, or in UTF-8 or UTF-16 with a byte-order mark, which is dropped.
pub fn decode_text<'a>(file: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>> {
    let invalid = |encoding: &str, before: &str| {
        Error::new(format!("the file is not valid {encoding}"))
            .at(&LineIndex::new(file, before).loc(before.len()))
    };
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match bytes {
        [0xFF, 0xFE, rest @ ..] => (u16::from_le_bytes, rest),
        [0xFE, 0xFF, rest @ ..] => (u16::from_be_bytes, rest),
        [0xEF, 0xBB, 0xBF, rest @ ..] | rest => {
            let before =
                |error: std::str::Utf8Error| String::from_utf8_lossy(&rest[..error.valid_up_to()]);
            return str::from_utf8(rest)
                .map(Cow::from)
                .map_err(|error| invalid("UTF-8", &before(error)));
        }
    };
    let (pairs, odd) = rest.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| invalid("UTF-16", &text))?);
    }
    if odd.is_empty() {
        Ok(text.into())
    } else {
        Err(invalid("UTF-16", &text))
    }
}

/// Finds the place of a byte offset in logarithmic time, however long the lines are. Columns count
/// characters.
pub struct LineIndex {
    file: Arc<str>,
    line_starts: Vec<usize>,
    /// The offsets of the bytes that start no character.
    continuations: Vec<usize>,
}

impl LineIndex {
    pub fn new(file: &str, text: &str) -> Self {
        let line_starts = [0]
            .into_iter()
            .chain(text.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        let continuations = if text.is_ascii() {
            Vec::new()
        } else {
            text.bytes().positions(|byte| byte >> 6 == 2).collect()
        };
        Self {
            file: file.into(),
            line_starts,
            continuations,
        }
    }

    pub fn loc(&self, offset: usize) -> SourceLoc {
        let line = self.line_starts.partition_point(|&start| start <= offset);
        let characters = |end: usize| end - self.continuations.partition_point(|&at| at < end);
        let column = characters(offset) - characters(self.line_starts[line - 1]) + 1;
        SourceLoc {
            file: self.file.clone(),
            line: line as u32,
            column: column as u32,
        }
    }
}
