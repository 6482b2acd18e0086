//! The tokens of MLIR text. Nothing here recurses, so brackets may nest to any depth.

use std::str::FromStr;

use crate::LineIndex;
use irc_ir::{Error, Result, SourceLoc};

/// A file, and where its lines start.
pub struct Source<'a> {
    text: &'a str,
    lines: LineIndex,
}

impl<'a> Source<'a> {
    pub fn new(file: &str, text: &'a str) -> Self {
        Self {
            text,
            lines: LineIndex::new(file, text),
        }
    }
}

/// What is left to read of a span of a [`Source`]. It always stands on a token, past blanks and
/// comments.
#[derive(Clone, Copy)]
pub struct Cursor<'a> {
    source: &'a Source<'a>,
    at: usize,
    end: usize,
    /// Where the last token ended.
    behind: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a Source<'a>) -> Self {
        let mut cursor = Self {
            source,
            at: 0,
            end: source.text.len(),
            behind: 0,
        };
        cursor.advance(0);
        cursor
    }

    pub fn rest(&self) -> &'a str {
        &self.source.text[self.at..self.end]
    }

    pub fn is_done(&self) -> bool {
        self.at == self.end
    }

    pub fn starts_line(&self) -> bool {
        self.source.text[self.behind..self.at].contains('\n')
    }

    /// The span that has been read since `start`.
    pub fn since(&self, start: Self) -> Self {
        Self {
            end: self.behind.max(start.at),
            ..start
        }
    }

    pub fn loc(&self) -> SourceLoc {
        self.source.lines.loc(self.at)
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::new(message).at(&self.loc())
    }

    /// For text that is valid, but that irc cannot run.
    pub fn unsupported(&self, message: impl Into<String>) -> Error {
        Error::unsupported(message).at(&self.loc())
    }

    pub fn expected(&self, what: &str) -> Error {
        let found: String = self.source.text[self.at..]
            .chars()
            .take_while(|c| !c.is_whitespace())
            .take(24)
            .collect();
        if found.is_empty() {
            return self.error(format!("expected {what}, but the text ends"));
        }
        self.error(format!(
            "expected {what}, found `{}`",
            found.replace(char::is_control, "\u{fffd}")
        ))
    }

    /// Takes `length` bytes, and then any blanks and comments.
    fn advance(&mut self, length: usize) -> &'a str {
        let (token, mut rest) = self.rest().split_at(length);
        self.behind = self.at + length;
        rest = rest.trim_ascii_start();
        while rest.starts_with("//") {
            rest = rest[rest.find('\n').unwrap_or(rest.len())..].trim_ascii_start();
        }
        self.at = self.end - rest.len();
        token
    }

    pub fn sees(&self, punctuation: &str) -> bool {
        self.rest().starts_with(punctuation)
    }

    pub fn eat(&mut self, punctuation: &str) -> bool {
        let seen = self.sees(punctuation);
        if seen {
            self.advance(punctuation.len());
        }
        seen
    }

    pub fn expect(&mut self, punctuation: &str) -> Result<()> {
        if self.eat(punctuation) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{punctuation}`")))
        }
    }

    /// The name or number that comes next, which may be empty.
    pub fn peek_word(&self) -> &'a str {
        let rest = self.rest();
        let bytes = self.rest().as_bytes();
        let continues = |k: usize| match bytes[k] {
            b'-' => bytes.get(k + 1) != Some(&b'>'),
            byte => byte.is_ascii_alphanumeric() || b"_.$+".contains(&byte),
        };
        &rest[..(0..bytes.len()).take_while(|&k| continues(k)).count()]
    }

    pub fn word(&mut self, what: &str) -> Result<&'a str> {
        match self.peek_word() {
            "" => Err(self.expected(what)),
            word => Ok(self.advance(word.len())),
        }
    }

    pub fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word() == word && self.eat(word)
    }

    pub fn expect_word(&mut self, word: &str) -> Result<()> {
        if self.eat_word(word) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{word}`")))
        }
    }

    pub fn number<T: FromStr>(&mut self) -> Result<T> {
        let number = self
            .peek_word()
            .parse()
            .map_err(|_| self.expected("an integer in range"))?;
        self.word("an integer")?;
        Ok(number)
    }

    /// What lies between the quotes, escapes and all.
    pub fn string(&mut self) -> Result<&'a str> {
        if !self.sees("\"") {
            return Err(self.expected("a string"));
        }
        // Long strings are constants, which have no escapes and can be searched a word at a time.
        if let Some((plain, _)) = self.rest()[1..].split_once('"')
            && !plain.contains('\\')
            && !plain.contains('\n')
        {
            self.advance(plain.len() + 2);
            return Ok(plain);
        }
        let mut bytes = self.rest().bytes().enumerate().skip(1);
        while let Some((k, byte)) = bytes.next() {
            match byte {
                b'"' => return Ok(&self.advance(k + 1)[1..k]),
                b'\\' => drop(bytes.next()),
                b'\n' => break,
                _ => {}
            }
        }
        Err(self.error("this string is never closed"))
    }

    /// A word or a string.
    pub fn name(&mut self) -> Result<&'a str> {
        if self.sees("\"") {
            self.string()
        } else {
            self.word("a name")
        }
    }

    /// `@name` or `"name"`.
    pub fn symbol(&mut self) -> Result<&'a str> {
        self.eat("@");
        self.name()
    }

    /// Items between brackets, with commas.
    pub fn list<T>(
        &mut self,
        brackets: &str,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (open, close) = brackets.split_at(1);
        self.expect(open)?;
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn sees_opening(&self) -> bool {
        self.rest().starts_with(['(', '[', '{', '<'])
    }

    pub fn sees_closing(&self) -> bool {
        self.is_done() || self.rest().starts_with([')', ']', '}', '>'])
    }

    /// Passes one token, whatever it is.
    pub fn skip_token(&mut self) -> Result<()> {
        if self.sees("\"") {
            return self.string().map(drop);
        }
        let first = self
            .rest()
            .chars()
            .next()
            .ok_or_else(|| self.expected("more"))?;
        self.advance(if self.sees("->") {
            2
        } else {
            self.peek_word().len().max(first.len_utf8())
        });
        Ok(())
    }

    /// Passes one token, or a bracket with all that it holds.
    pub fn skip_group(&mut self) -> Result<()> {
        let start = *self;
        let mut depth = 0usize;
        loop {
            if self.is_done() && depth > 0 {
                return Err(start.error("this bracket is never closed"));
            } else if self.sees_opening() {
                depth += 1;
            } else if self.sees_closing() {
                depth = depth
                    .checked_sub(1)
                    .ok_or_else(|| self.expected("a value"))?;
            }
            self.skip_token()?;
            if depth == 0 {
                return Ok(());
            }
        }
    }

    /// The span up to the next comma or closing bracket.
    pub fn item(&mut self) -> Result<Self> {
        let start = *self;
        while !self.sees_closing() && !self.sees(",") {
            self.skip_group()?;
        }
        Ok(self.since(start))
    }

    /// The span of a word, a string or a bracket, or of a word with its bracket: `dense<1>`,
    /// `#sdy.mesh<[]>`.
    pub fn term(&mut self) -> Result<Self> {
        let start = *self;
        if self.rest().starts_with(['#', '@', '!']) {
            self.advance(1);
        }
        let is_word = !self.peek_word().is_empty();
        self.skip_group()?;
        if is_word && self.behind == self.at && self.sees("<") {
            self.skip_group()?;
        }
        Ok(self.since(start))
    }

    /// Passes the `#dialect.name` that the generic form puts before an attribute's brackets.
    pub fn skip_tag(&mut self) -> Result<()> {
        if self.eat("#") {
            self.word("the name of an attribute").map(drop)
        } else {
            Ok(())
        }
    }
}
