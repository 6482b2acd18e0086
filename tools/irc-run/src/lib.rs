//! All of irc's command line that needs no compiler. `irc-run` is little else, and `irc` adds the compiler to it.
//!
//! This library is internal to the two commands, and makes no promise of stability.

mod args;
mod completions;
mod devices;
pub mod doctor;
mod explain;
mod job;
mod program;
mod signals;
pub mod text;
mod traffic;

pub use args::{MeshChoice, ProgramArgs, TargetChoice};
pub use completions::CompletionsArgs;
pub use devices::devices_at_hand;
pub use explain::ExplainArgs;
pub use job::{Job, Launch};
pub use program::{Precompiled, Program, ProgramFile};
pub use traffic::Cost;
