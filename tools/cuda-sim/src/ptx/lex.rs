//! Splits PTX into tokens. A word keeps its dots, so `ld.global.f32`, `.reg`, `%tid.x` and `7.0`
//! are one token each.

pub struct Lexer<'a> {
    rest: &'a str,
    /// The next token; empty at the end of the text.
    pub token: &'a str,
    pub line: u32,
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str) -> Self {
        let mut lexer = Self {
            rest: text,
            token: "",
            line: 1,
        };
        lexer.advance();
        lexer
    }

    /// Returns the next token and moves past it.
    pub fn advance(&mut self) -> &'a str {
        self.skip_blanks();
        let length = match self.rest.chars().next() {
            None => 0,
            Some('"') => string_length(self.rest),
            Some(first) => word_length(self.rest.as_bytes()).max(first.len_utf8()),
        };
        let (token, rest) = self.rest.split_at(length);
        self.rest = rest;
        std::mem::replace(&mut self.token, token)
    }

    fn skip_blanks(&mut self) {
        loop {
            let length = match self.rest.as_bytes() {
                [b'/', b'/', ..] => self.rest.find('\n').unwrap_or(self.rest.len()),
                [b'/', b'*', ..] => self.rest.find("*/").map_or(self.rest.len(), |end| end + 2),
                [first, ..] if first.is_ascii_whitespace() => 1,
                _ => return,
            };
            let (blank, rest) = self.rest.split_at(length);
            self.line += blank.bytes().filter(|&byte| byte == b'\n').count() as u32;
            self.rest = rest;
        }
    }
}

/// With its quotes. A backslash escapes the next character.
fn string_length(text: &str) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        match character {
            '"' => return at + 1,
            '\\' => _ = characters.next(),
            _ => {}
        }
    }
    text.len()
}

fn word_length(text: &[u8]) -> usize {
    let mut length = 0;
    loop {
        match text[length..] {
            [b':', b':', ..] => length += 2,
            [
                b'a'..=b'z' | b'A'..=b'Z' | b'0'..=b'9' | b'_' | b'$' | b'%' | b'.',
                ..,
            ] => length += 1,
            _ => return length,
        }
    }
}
