//! Every public item that a release of `irc` has had, by its exact signature. If this does not
//! compile, a change breaks somebody's program: mend the change, not this. A release adds its new
//! items, and nothing is ever taken out. What the documentation hides is no part of the API.

#![allow(dead_code, reason = "the check is that it compiles")]
#![allow(clippy::type_complexity, reason = "signatures are written out")]

#[macro_use]
mod pins;

mod devices;
mod inference;
mod names;
mod tracing;
mod traits;
mod trees;
