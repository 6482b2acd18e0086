//! Errors and warnings as a person reads them: with the line of source, and the place marked.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use irc_ir::{Error, SourceLoc};

use crate::decode_text;

/// How many characters of a line are shown, and how many of a longer one lie before the place.
const WIDTH: usize = 84;
const LEAD: usize = 36;

/// `error: FILE:LINE:COLUMN: message`, then the line with the place marked, then the advice.
/// `source` is the contents of the file that the error points into; if it has no such line,
/// none is shown.
pub fn render_error(error: &Error, source: &[u8]) -> String {
    render_as(error, Level::ERROR, source)
}

/// As [`render_error`], for something that does not stop the program.
pub fn render_warning(error: &Error, source: &[u8]) -> String {
    render_as(error, Level::WARNING, source)
}

fn render_as(error: &Error, level: Level, source: &[u8]) -> String {
    let title = error.loc().map_or(error.message().to_owned(), |loc| {
        format!("{loc}: {}", error.message())
    });
    let text = decode_text("", source).unwrap_or_else(|_| String::from_utf8_lossy(source));
    let report = Group::with_title(level.primary_title(title));
    let renderer = Renderer::plain().term_width(4 * WIDTH);
    match error.loc().and_then(|loc| excerpt(&text, loc)) {
        Some(line) => renderer.render(&[report
            .element(line)
            .elements(error.help().map(|help| Level::HELP.message(help)))]),
        None => {
            renderer.render(&[report])
                + &error
                    .help()
                    .map_or(String::new(), |help| format!("\nhelp: {help}"))
        }
    }
}

fn excerpt(
    text: &str,
    loc: &SourceLoc,
) -> Option<Snippet<'static, annotate_snippets::Annotation<'static>>> {
    let line = text.lines().nth(loc.line as usize - 1)?;
    let column = (loc.column as usize).saturating_sub(1);
    let excess = line.chars().count().saturating_sub(WIDTH);
    let skipped = column.saturating_sub(LEAD).min(excess);
    let mut characters = line.chars().skip(skipped);
    let mut before = if skipped > 0 {
        "...".to_owned()
    } else {
        String::new()
    };
    before.extend(characters.by_ref().take(column - skipped));
    let room = WIDTH.saturating_sub(column - skipped);
    let after: String = characters.by_ref().take(room).collect();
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
