//! End-to-end tests of the `irc` and `irc-run` commands, in one binary.
//!
//! ```text
//! cargo test --release -p irc-cli -p irc-run --test end_to_end [NAME]
//! ```
//!
//! Files in `filecheck/` and `programs/` are found by themselves. `IRC_FILES=TEXT` keeps only those whose path holds
//! the text.

mod filecheck;
mod programs;
mod support;
