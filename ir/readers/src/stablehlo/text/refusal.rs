//! Gathers all that a program uses and irc lacks, so that one message can name it.

use std::fmt::Write;

use itertools::Itertools;

use super::{Cursor, Locations};
use irc_ir::{Error, Result};

/// How many places are listed for each thing refused.
const PLACES_SHOWN: usize = 8;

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
        let place = |refusal: &&&Refusal| match refusal
            .locations
            .iter()
            .find_map(|&each| locations.resolve(each))
        {
            Some(origin) => format!("{} (from {origin})", refusal.at.loc()),
            None => refusal.at.loc().to_string(),
        };
        let _ = write!(
            message,
            "\n  {what} at {}",
            uses.iter().take(PLACES_SHOWN).map(place).join(", ")
        );
        if uses.len() > PLACES_SHOWN {
            let _ = write!(message, " and {} more lines", uses.len() - PLACES_SHOWN);
        }
    }
    let help = "compute these outside the exported function and pass their results in, \
                or write them with other ops";
    Err(Error::unsupported(message)
        .at(&first.at.loc())
        .with_help(help))
}
