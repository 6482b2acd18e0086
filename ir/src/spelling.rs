//! The error for a word that is not known, with the nearest that is.

use itertools::Itertools;

use crate::Error;

/// Up to this many known words are listed when none is near.
const MAX_LISTED: usize = 26;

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
