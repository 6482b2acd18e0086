//! Watches a running call: for Ctrl-C, and for its profile.

use std::time::{Duration, Instant};

use irc_ir::Result;
use irc_ir::schedule::Step;
use irc_run::Profile;
use irc_runtime::Observer;

use crate::ffi::{python, sigint};

/// A script or a notebook may have replaced the handler of SIGINT since the last call. Looking
/// costs a system call, so it waits until the call has run for this long.
const BRIEF: Duration = Duration::from_millis(2);

#[derive(Default)]
pub struct Watch<'a> {
    pub profile: Option<Profile<'a>>,
    phase: Phase,
}

#[derive(Default)]
enum Phase {
    #[default]
    BeforeLoops,
    LoopingSince(Instant),
    Listening,
}

impl Observer for Watch<'_> {
    fn wants_pause(&mut self) -> bool {
        match self.phase {
            Phase::BeforeLoops => self.phase = Phase::LoopingSince(Instant::now()),
            Phase::LoopingSince(start) if start.elapsed() > BRIEF => {
                sigint::listen();
                self.phase = Phase::Listening;
            }
            Phase::LoopingSince(_) | Phase::Listening => {}
        }
        sigint::take()
    }

    /// Python's handler decides: one that raises nothing lets the call go on. It may also set
    /// another.
    fn paused(&mut self) -> Result<()> {
        let outcome = python::handle_signals();
        sigint::listen();
        outcome
    }

    fn is_timing(&self) -> bool {
        self.profile.is_some()
    }

    fn timed(&mut self, step: &Step, bytes: u64, start: Instant, elapsed: Duration) {
        if let Some(profile) = &mut self.profile {
            profile.timed(step, bytes, start, elapsed);
        }
    }
}
