//! A progress bar for long loops.

use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use irc_runtime::Observer;

use crate::Job;

/// A run that is over sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);

/// Dropping it clears the bar.
pub struct Progress {
    start: Instant,
    bar: Option<ProgressBar>,
}

impl Progress {
    /// None, unless someone may be watching.
    pub fn new(job: &Job) -> Option<Self> {
        (job.is_root() && io::stderr().is_terminal()).then(|| Self {
            start: Instant::now(),
            bar: None,
        })
    }
}

impl Observer for Progress {
    fn advanced(&mut self, done: u64, total: Option<u64>) {
        // Another loop may have begun.
        self.bar
            .take_if(|bar| done < bar.position() || total != bar.length());
        match &self.bar {
            Some(bar) => bar.set_position(done),
            None if self.start.elapsed() >= DELAY => self.bar = Some(bar(done, total)),
            None => {}
        }
    }
}

fn bar(done: u64, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (
            ProgressBar::new(total),
            "{wide_bar} step {pos} of {len}, {eta} left",
        ),
        None => (ProgressBar::no_length(), "{spinner} step {pos}"),
    };
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = bar
        .with_style(style)
        .with_position(done)
        .with_finish(ProgressFinish::AndClear);
    // The steps so far were not made since the bar began.
    bar.reset_eta();
    bar
}
