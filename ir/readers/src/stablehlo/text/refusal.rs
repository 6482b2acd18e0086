//! Gathers all that a program uses and irc lacks, so that one message can name it.

use std::fmt::Write;

use itertools::Itertools;

use super::{Cursor, Locations};
use irc_ir::{Error, Result};

/// How many places are listed for each thing refused.
const PLACES_SHOWN: usize = 3;

/// How many characters of a place in the user's script are shown, so that a line fits a terminal.
const ORIGIN_WIDTH: usize = 44;

pub struct Refusal<'a> {
    pub what: String,
    pub at: Cursor<'a>,
    /// Those of the ops and the function around it, innermost first. A function of JAX's has that
    /// of its first call.
    pub locations: Vec<Cursor<'a>>,
}

/// Fails if there is any refusal.
pub fn report(mut refusals: Vec<Refusal>, locations: &Locations) -> Result<()> {
    refusals.sort_by_key(|refusal| refusal.at.loc().line);
    let Some(first) = refusals.first() else {
        return Ok(());
    };
    let groups = refusals.iter().into_group_map_by(|refusal| &refusal.what);
    let mut message = "the program uses what irc does not support:".to_owned();
    for what in refusals.iter().map(|refusal| &refusal.what).unique() {
        let uses = groups[what]
            .iter()
            .unique_by(|refusal| refusal.at.loc().line)
            .collect_vec();
        let _ = write!(message, "\n  {what}");
        for refusal in uses.iter().take(PLACES_SHOWN) {
            let _ = write!(message, "\n    at line {}", refusal.at.loc().line);
            let mut known = refusal.locations.iter();
            if let Some(origin) = known.find_map(|&each| locations.resolve(each)) {
                let _ = write!(message, " (from {})", shortened(&origin.to_string()));
            }
        }
        if uses.len() > PLACES_SHOWN {
            let _ = write!(message, "\n    and {} more", uses.len() - PLACES_SHOWN);
        }
    }
    Err(Error::unsupported(message)
        .at(&first.at.loc())
        .with_help("compute these outside the function, or write them with other ops"))
}

/// Drops leading folders from a place until it fits. The name of the file always stays.
fn shortened(place: &str) -> String {
    let fits = |text: &&str| text.chars().count() <= ORIGIN_WIDTH;
    if fits(&place) {
        return place.to_owned();
    }
    let tails = place.match_indices('/').map(|(at, _)| &place[at..]);
    match tails.find_or_last(fits) {
        Some(tail) => format!("...{tail}"),
        None => place.to_owned(),
    }
}
