//! All of irc's command line that needs no compiler. `irc-run` is little else, and `irc` adds the
//! compiler to it.
//!
//! This library is internal to the two commands, and makes no promise of stability.

mod args;
mod bench;
mod completions;
mod devices;
pub mod doctor;
mod explain;
mod inputs;
mod job;
mod outputs;
mod plot;
mod profile;
mod program;
mod progress;
mod run;
mod session;
mod signals;
pub mod text;
mod traffic;

pub use args::{MeshChoice, ProgramArgs, TargetChoice};
pub use bench::BenchArgs;
pub use completions::CompletionsArgs;
pub use devices::devices_at_hand;
pub use explain::ExplainArgs;
pub use job::{Job, Launch};
pub use program::{Precompiled, Program, ProgramFile};
pub use run::RunArgs;
pub use traffic::Cost;
