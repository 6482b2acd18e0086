//! The passes of irc: from graph to graph, and from graph to schedule.
//!
//! This crate is internal to irc and makes no promise of stability; programs depend on
//! `irc-compiler`.

#![forbid(unsafe_code)]

mod bin_sums;
mod bound_indices;
mod canonicalize;
mod context;
mod drop_constraints;
mod facts;
mod ffts;
mod fuse_multiply_add;
mod growth;
mod histogram;
mod lower_sorts;
mod pipeline;
mod plan;
mod recurrences;
mod regroup;
mod rewrite;
mod sharding;
mod simplify;
mod split_complex;
mod split_components;
mod split_loops;
mod split_scans;
mod split_scatters;
pub mod timing;
mod transform;
mod unroll_reductions;

pub use context::{Context, Options, Warning};
pub use growth::warn_of_growth;
pub use pipeline::{current_name, optimize, pass_names, run_named};
pub use plan::{DEEPEST_BLOCKING, plan, plan_pass_names, plan_until};

/// A digest of this crate's sources.
pub const FINGERPRINT: &str = env!("IRC_FINGERPRINT");
