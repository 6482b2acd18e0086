//! Errors and warnings as a person reads them: with the line of source, and with the nearest known
//! word.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use itertools::Itertools;

use crate::{Error, SourceLoc, decode_text};

/// How many characters of a long line are shown on each side of the place.
const CONTEXT: usize = 90;

/// Up to this many known words are listed when none is near.
const MAX_LISTED: usize = 26;

impl Error {
    /// `error: FILE:LINE:COLUMN: message`, then the line with the place marked, then the advice.
    /// `source` is the contents of the file that the error points into; if it has no such line,
    /// none is shown.
    pub fn render(&self, source: &[u8]) -> String {
        self.render_as(Level::ERROR, source)
    }

    /// As [`render`](Self::render), for something that does not stop the program.
    pub fn render_warning(&self, source: &[u8]) -> String {
        self.render_as(Level::WARNING, source)
    }

    fn render_as(&self, level: Level, source: &[u8]) -> String {
        let title = self.loc().map_or(self.message().to_owned(), |loc| {
            format!("{loc}: {}", self.message())
        });
        let text = decode_text("", source).unwrap_or_else(|_| String::from_utf8_lossy(source));
        let report = Group::with_title(level.primary_title(title));
        let renderer = Renderer::plain().term_width(4 * CONTEXT);
        match self.loc().and_then(|loc| excerpt(&text, loc)) {
            Some(line) => renderer.render(&[report
                .element(line)
                .elements(self.help().map(|help| Level::HELP.message(help)))]),
            None => {
                renderer.render(&[report])
                    + &self
                        .help()
                        .map_or(String::new(), |help| format!("\nhelp: {help}"))
            }
        }
    }
}

fn excerpt(
    text: &str,
    loc: &SourceLoc,
) -> Option<Snippet<'static, annotate_snippets::Annotation<'static>>> {
    let line = text.lines().nth(loc.line as usize - 1)?;
    let column = (loc.column as usize).saturating_sub(1);
    let skipped = column.saturating_sub(CONTEXT);
    let mut characters = line.chars().skip(skipped);
    let mut before = if skipped > 0 {
        "...".to_owned()
    } else {
        String::new()
    };
    before.extend(characters.by_ref().take(column - skipped));
    let after: String = characters.by_ref().take(CONTEXT).collect();
    let mark = AnnotationKind::Primary.span(before.len()..before.len() + token_length(&after));
    let shown = format!(
        "{before}{after}{}",
        if characters.next().is_some() {
            "..."
        } else {
            ""
        }
    );
    Some(
        Snippet::source(shown)
            .line_start(loc.line as usize)
            .annotation(mark),
    )
}

/// The bytes of the string, word or single character that `text` starts with.
fn token_length(text: &str) -> usize {
    let first = text.chars().next().map_or(0, char::len_utf8);
    let end = match text.strip_prefix('"') {
        Some(inside) => inside.find('"').map(|at| at + 2),
        None => text.find(|c: char| !c.is_alphanumeric() && !"_.%-".contains(c)),
    };
    end.unwrap_or(text.len()).max(first)
}

/// The error for a `word` that is not among the `known` ones of its kind. It suggests the nearest,
/// or lists a few.
pub fn unknown<'a>(kind: &str, word: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    // Comparing takes quadratic time, and a very long word is no misprint.
    let head = |text: &str| text.chars().take(64).collect::<String>().to_lowercase();
    let known = known.into_iter().collect_vec();
    let typed = head(word);
    let ranked = known.iter().map(|&candidate| {
        let other = head(candidate);
        let extends =
            typed.len().min(other.len()) >= 3 && (typed.contains(&other) || other.contains(&typed));
        let distance = strsim::osa_distance(&typed, &other);
        let is_near = extends || distance <= typed.len().div_ceil(3);
        (
            !is_near,
            distance,
            (-1e6 * strsim::jaro_winkler(&typed, &other)) as i64,
            candidate,
        )
    });
    let help = match ranked.min() {
        None => format!("no {kind} is defined here"),
        Some((false, .., nearest)) => format!("did you mean {nearest:?}?"),
        Some(_) if known.len() <= MAX_LISTED => {
            format!("expected one of {:?}", known.iter().format(", "))
        }
        Some((.., nearest)) => format!("the nearest is {nearest:?}"),
    };
    Error::new(format!("unknown {kind} {word:?}")).with_help(help)
}
