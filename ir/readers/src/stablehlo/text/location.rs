//! Finds the user's line in an MLIR location.
//!
//! Names, call sites and fused lists all write their innermost part first, so the line wanted is
//! the first that a location mentions. An alias mentions only earlier aliases, so each is resolved
//! as it is read.

use rustc_hash::FxHashMap;

use super::Cursor;
use irc_ir::{Result, SourceLoc};

/// The aliases (`#loc3 = loc(…)`) that lead to a line.
#[derive(Default)]
pub struct Locations<'a>(FxHashMap<&'a str, SourceLoc>);

impl<'a> Locations<'a> {
    pub fn define(&mut self, alias: &'a str, location: Cursor) {
        if let Some(loc) = self.resolve(location) {
            self.0.insert(alias, loc);
        }
    }

    /// A location that is malformed leads nowhere: it is no reason to refuse a program.
    pub fn resolve(&self, location: Cursor) -> Option<SourceLoc> {
        self.first_line(location).ok().flatten()
    }

    fn first_line(&self, mut text: Cursor) -> Result<Option<SourceLoc>> {
        while !text.is_done() {
            if text.eat("#") {
                if let Some(loc) = self.0.get(text.word("an alias")?) {
                    return Ok(Some(loc.clone()));
                }
            } else if text.sees("\"") {
                let file = text.string()?;
                if text.eat(":") {
                    let line = text.number()?;
                    let column: u32 = if text.eat(":") { text.number()? } else { 0 };
                    // Python counts columns from 0.
                    let column = column.saturating_add(file.ends_with(".py").into()).max(1);
                    return Ok(Some(SourceLoc {
                        file: unescape(file).into(),
                        line,
                        column,
                    }));
                }
            } else {
                text.skip_token()?;
            }
        }
        Ok(None)
    }
}

/// MLIR writes a byte outside printable ASCII as a backslash and two hexadecimal digits.
fn unescape(string: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = string;
    while let Some((before, after)) = rest.split_once('\\') {
        bytes.extend(before.bytes());
        match after
            .get(..2)
            .and_then(|digits| u8::from_str_radix(digits, 16).ok())
        {
            Some(byte) => {
                bytes.push(byte);
                rest = &after[2..];
            }
            None => {
                let (escaped, after) =
                    after.split_at(after.chars().next().map_or(0, char::len_utf8));
                bytes.extend(escaped.bytes());
                rest = after;
            }
        }
    }
    bytes.extend(rest.bytes());
    String::from_utf8_lossy(&bytes).into_owned()
}

impl<'a> Cursor<'a> {
    /// The span of the `loc(…)` that comes next, if one does.
    pub(super) fn location(&mut self) -> Result<Option<Cursor<'a>>> {
        let start = *self;
        if !self.eat_word("loc") {
            return Ok(None);
        }
        self.skip_group()?;
        Ok(Some(self.since(start)))
    }
}
