//! Tells how far a run has come: by a bar on a terminal, and in a log by a line now and then.

use std::fmt::Write;
use std::io::{self, IsTerminal};
use std::ops::Range;
use std::time::{Duration, Instant};

use humantime::format_duration;
use indicatif::{HumanDuration, ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use irc_runtime::Observer;

use crate::Job;

/// A run that is over sooner shows nothing.
const DELAY: Duration = Duration::from_millis(500);

/// A log gets its first line after this long. The gaps then double, up to the longest.
const FIRST_GAP: Duration = Duration::from_secs(10);
const LONGEST_GAP: Duration = Duration::from_secs(600);

/// The bar of a job of several calls moves this many times a call.
const TICKS: u64 = 1000;

/// Dropping it clears the bar.
pub struct Progress<'a> {
    job: &'a Job,
    start: Instant,
    is_watched: bool,
    bar: Option<ProgressBar>,
    /// The calls that are done and their total, if there are several.
    calls: Option<(u64, u64)>,
    /// From the start.
    next_line: Duration,
}

impl<'a> Progress<'a> {
    pub fn new(job: &'a Job) -> Self {
        Self {
            job,
            start: Instant::now(),
            is_watched: job.is_root() && io::stderr().is_terminal(),
            bar: None,
            calls: None,
            next_line: FIRST_GAP,
        }
    }

    /// Whether it has any use for the steps of a call.
    pub fn is_watched(&self) -> bool {
        self.is_watched
    }

    pub fn before_call(&mut self, progress: irc_storage::Progress) {
        let irc_storage::Progress { done, calls, .. } = progress;
        self.calls = (calls > 1).then_some((done, calls));
        let elapsed = self.start.elapsed();
        if self.is_watched && calls > 1 {
            self.advanced(0, None);
        } else if elapsed >= self.next_line {
            self.next_line = elapsed + elapsed.min(LONGEST_GAP);
            self.job.note(line(progress));
        }
    }

    fn show(&mut self, done: u64, total: Option<u64>, template: &str) -> Option<&ProgressBar> {
        match &self.bar {
            Some(bar) => bar.set_position(done),
            None if self.start.elapsed() >= DELAY => self.bar = Some(bar(done, total, template)),
            None => {}
        }
        self.bar.as_ref()
    }
}

impl Observer for Progress<'_> {
    fn advanced(&mut self, done: u64, total: Option<u64>) {
        if let Some((call, calls)) = self.calls {
            let share = total.map_or(0.0, |total| done as f64 / total as f64);
            let ticks = call
                .saturating_mul(TICKS)
                .saturating_add((share * TICKS as f64) as u64);
            // A call may have several loops.
            let ticks = ticks.max(self.bar.as_ref().map_or(0, ProgressBar::position));
            let total = Some(calls.saturating_mul(TICKS));
            if let Some(bar) = self.show(ticks, total, "{wide_bar} {msg}, {left} left") {
                bar.set_message(format!("call {} of {calls}", call + 1));
            }
            return;
        }
        // Another loop may have begun.
        self.bar
            .take_if(|bar| done < bar.position() || total != bar.length());
        let template = match total {
            Some(_) => "{wide_bar} step {pos} of {len}, {left} left",
            None => "{spinner} step {pos}",
        };
        self.show(done, total, template);
    }
}

fn line(
    irc_storage::Progress {
        done,
        calls,
        time_left,
    }: irc_storage::Progress,
) -> String {
    let whole_seconds = |time: Duration| format_duration(Duration::from_secs(time.as_secs()));
    let left = time_left.map(|time| format!(", about {} left", whole_seconds(time)));
    format!("{done} of {calls} calls done{}", left.unwrap_or_default())
}

fn bar(done: u64, total: Option<u64>, template: &str) -> ProgressBar {
    // indicatif's own estimate would take the work so far, perhaps of days, as done in no time.
    let left = move |state: &ProgressState, text: &mut dyn Write| {
        let time = time_left(state.elapsed(), done..state.pos(), state.len().unwrap_or(0));
        let time = time.map_or("?".into(), |time| format!("{:#}", HumanDuration(time)));
        text.write_str(&time).expect("it goes to a string");
    };
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    total
        .map_or_else(ProgressBar::no_length, ProgressBar::new)
        .with_style(style.with_key("left", left))
        .with_position(done)
        .with_finish(ProgressFinish::AndClear)
}

/// At the pace at which the steps that were `made` took the time that has `elapsed`.
fn time_left(elapsed: Duration, made: Range<u64>, total: u64) -> Option<Duration> {
    let pace = elapsed.as_secs_f64() / made.end.saturating_sub(made.start) as f64;
    Duration::try_from_secs_f64(pace * total.saturating_sub(made.end) as f64).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_steps_of_earlier_starts_do_not_count_for_the_pace() {
        let left = |made| time_left(Duration::from_secs(4), made, 1000);
        assert_eq!(left(500..502), Some(Duration::from_secs(996)));
        assert_eq!(left(500..500), None);
    }

    #[test]
    fn a_log_gets_the_time_left_once_it_is_known() {
        let after = |done, time_left| {
            line(irc_storage::Progress {
                done,
                calls: 9,
                time_left,
            })
        };
        assert_eq!(after(1, None), "1 of 9 calls done");
        let time = Duration::from_millis(61_500);
        assert_eq!(after(2, Some(time)), "2 of 9 calls done, about 1m 1s left");
    }
}
