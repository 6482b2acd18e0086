//! The one list of supported custom calls, by the name of their target.

use super::rules::{Rule, identity};

pub fn find(target: &str) -> Option<Rule> {
    Some(match target {
        "LayoutConstraint" => Rule::Many(identity),
        _ => return None,
    })
}
