//! Where a compile's time goes.
//!
//! Each phase runs inside [`timed`], which does nothing more unless the thread is inside
//! [`Timings::record`]. So no phase needs an argument that only a profile would read.

use std::cell::RefCell;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Parsing a program and expanding its ops.
pub const READING: &str = "reading";
/// The verifiers of graphs and schedules, after every pass.
pub const VERIFICATION: &str = "verification";
/// Building kernels in MLIR, and lowering them to its `llvm` dialect.
pub const MLIR: &str = "MLIR";
/// Translating to LLVM IR, optimising it, and generating machine code or PTX.
pub const LLVM: &str = "LLVM";
pub const LINKING: &str = "linking";

thread_local! {
    static CURRENT: RefCell<Option<Timings>> = const { RefCell::new(None) };
}

/// Runs `work`, and counts its time under `phase`. Phases must not nest.
pub fn timed<T>(phase: &'static str, work: impl FnOnce() -> T) -> T {
    let Some(timings) = CURRENT.with_borrow(Clone::clone) else {
        return work();
    };
    let start = Instant::now();
    let result = work();
    timings.add(phase, start.elapsed());
    result
}

/// Wraps work for another thread, so that its phases count where this thread's do.
pub fn inherited<T>(work: impl FnOnce() -> T) -> impl FnOnce() -> T {
    let current = CURRENT.with_borrow(Clone::clone);
    move || match current {
        Some(timings) => timings.record(work),
        None => work(),
    }
}

/// The time of each phase, summed over its runs and over threads. It displays as a table.
#[derive(Clone, Debug, Default)]
pub struct Timings(Arc<Mutex<Vec<Phase>>>);

#[derive(Debug)]
struct Phase {
    name: &'static str,
    runs: usize,
    time: Duration,
}

impl Timings {
    /// Runs `work`, and adds the phases that it goes through.
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Timings>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _outer = Restore(CURRENT.replace(Some(self.clone())));
        work()
    }

    fn phases(&self) -> MutexGuard<'_, Vec<Phase>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, name: &'static str, time: Duration) {
        let mut phases = self.phases();
        match phases.iter_mut().find(|phase| phase.name == name) {
            Some(phase) => {
                phase.runs += 1;
                phase.time += time;
            }
            None => phases.push(Phase {
                name,
                runs: 1,
                time,
            }),
        }
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut phases = self.phases();
        // The passes stay in the order in which they first ran.
        let after_passes = [VERIFICATION, MLIR, LLVM, LINKING];
        phases.sort_by_key(|phase| after_passes.iter().position(|&name| name == phase.name));
        let total: Duration = phases.iter().map(|phase| phase.time).sum();
        let millis = |time: Duration| time.as_secs_f64() * 1e3;

        writeln!(
            f,
            "{:<20} {:>5} {:>10} {:>6}",
            "phase", "runs", "ms", "share"
        )?;
        for &Phase { name, runs, time } in phases.iter() {
            let share = 100.0 * time.div_duration_f64(total.max(Duration::from_nanos(1)));
            writeln!(
                f,
                "{name:<20} {runs:>5} {:>10.2} {share:>5.1}%",
                millis(time)
            )?;
        }
        write!(
            f,
            "{:<26} {:>10.2}",
            "total, over all threads",
            millis(total)
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn phases_count_only_while_they_are_recorded_and_on_any_thread() {
        let timings = Timings::default();
        timed("before", || ());
        timings.record(|| {
            timed(LLVM, || ());
            std::thread::spawn(inherited(|| timed(LLVM, || ())))
                .join()
                .unwrap();
            timed("fuse", || ());
        });
        timed("after", || ());
        let table = timings.to_string();
        let rows: Vec<Vec<_>> = table
            .lines()
            .map(|row| row.split_whitespace().take(2).collect())
            .collect();
        assert_eq!(
            rows,
            [
                ["phase", "runs"],
                ["fuse", "1"],
                ["LLVM", "2"],
                ["total,", "over"]
            ]
        );
    }
}
