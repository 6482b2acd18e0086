//! Threads that stay up between launches. They spin for a while after each, so that the next costs
//! no system call.
//!
//! The caller always works too, and never waits for a thread that has not yet begun.

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use irc_ir::{Error, Result};
use itertools::Itertools;

use crate::float_mode::FloatMode;

/// How long an idle thread stays awake.
const VIGIL: Duration = Duration::from_micros(300);

/// How long a thread that has done its share waits for those that have begun theirs. An item that
/// changes hands takes its data along, and its owner must fetch that back the next time. Between
/// cores that share no cache, this leaves the owner further behind than it was.
const PATIENCE: Duration = Duration::from_micros(50);

/// The state is the number of the latest task times `ROUND`, plus `OPEN` while threads may join it,
/// plus those in it.
const OPEN: u64 = 1 << 20;
const ROUND: u64 = 2 * OPEN;

type Task<'a> = &'a (dyn Fn(usize) + Sync);

/// A value with cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Apart<T>(pub T);

pub(super) struct Workers {
    board: Arc<Board>,
    threads: Vec<JoinHandle<()>>,
    /// For each thread, the next item of its share of a [`for_each`](Self::for_each).
    cursors: Arc<[Apart<AtomicUsize>]>,
    /// Whether the last one went through each share from its end.
    went_backwards: bool,
}

struct Board {
    state: AtomicU64,
    task: UnsafeCell<Task<'static>>,
    is_closing: AtomicBool,
}

// SAFETY: `task` is written only while no thread is in a round and none may join, and read only by
// those in one.
unsafe impl Sync for Board {}

impl Workers {
    /// `count` includes the caller.
    pub fn new(count: usize) -> Result<Self> {
        let board = Arc::new(Board {
            state: AtomicU64::new(0),
            task: UnsafeCell::new(&|_| ()),
            is_closing: AtomicBool::new(false),
        });
        let mut workers = Self {
            board,
            threads: Vec::new(),
            cursors: Arc::new([]),
            went_backwards: false,
        };
        for index in 1..count {
            let board = workers.board.clone();
            let thread = thread::Builder::new()
                .name(format!("irc-{index}"))
                .spawn(move || board.serve(index));
            workers.threads.push(thread.map_err(|error| {
                Error::device(format!("cannot start {count} threads: {error}"))
            })?);
        }
        workers.cursors = (0..count).map(|_| Apart::default()).collect_vec().into();
        Ok(workers)
    }

    pub fn count(&self) -> usize {
        self.threads.len() + 1
    }

    /// Runs `task(0)`, and meanwhile `task(index)` on each other thread that comes in time.
    pub fn recruit(&mut self, task: Task) {
        let mode = FloatMode::current();
        let in_callers_mode = |index| {
            mode.set();
            task(index)
        };
        struct Round<'a>(&'a Board);
        impl Drop for Round<'_> {
            fn drop(&mut self) {
                self.0.state.fetch_and(!OPEN, Relaxed);
                wait_until(|| self.0.state.load(Acquire).is_multiple_of(OPEN));
            }
        }
        // SAFETY: no round is open, and `Round` sees every thread out before the task's borrows
        // end, even in a panic.
        unsafe {
            *self.board.task.get() = std::mem::transmute::<Task, Task<'static>>(&in_callers_mode)
        };
        let _round = Round(&self.board);
        self.board.state.fetch_add(ROUND + OPEN, Release);
        self.threads
            .iter()
            .for_each(|handle| handle.thread().unpark());
        task(0);
    }

    /// Each thread starts on the same stretch of the items every time, and then helps those that lag.
    /// It goes to and fro, so that it begins with what its cache still holds from the last time.
    pub fn for_each(&mut self, items: usize, work: impl Fn(usize) + Sync) {
        let threads = self.count();
        let cursors = self.cursors.clone();
        if items <= 1 {
            return (0..items).for_each(work);
        }
        let goes_backwards = !self.went_backwards;
        self.went_backwards = goes_backwards;
        let start = |thread: usize| (thread * items).div_ceil(threads);
        cursors
            .iter()
            .enumerate()
            .for_each(|(thread, cursor)| cursor.0.store(start(thread), Relaxed));
        let work_through = |thread: usize| {
            let claims = std::iter::repeat_with(|| cursors[thread].0.fetch_add(1, Relaxed));
            let (first, end) = (start(thread), start(thread + 1));
            for claim in claims.take_while(|&claim| claim < end) {
                let mirrored = first + (end - 1 - claim);
                work(if goes_backwards { mirrored } else { claim });
            }
        };
        let is_under_way = |thread: usize| {
            let next = cursors[thread].0.load(Relaxed);
            start(thread) < next && next < start(thread + 1)
        };
        self.recruit(&|me| {
            work_through(me);
            let idle_since = Instant::now();
            for thread in (me + 1..threads).chain(0..me) {
                wait_until(|| !is_under_way(thread) || idle_since.elapsed() > PATIENCE);
                work_through(thread);
            }
        });
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.board.is_closing.store(true, SeqCst);
        for handle in self.threads.drain(..) {
            handle.thread().unpark();
            let _ = handle.join();
        }
    }
}

impl Board {
    fn serve(&self, index: usize) {
        let mut last_round = 0;
        while !self.is_closing.load(SeqCst) {
            let idle_since = Instant::now();
            let mut joined = None;
            wait_until(|| {
                let join = |state: u64| {
                    (state & OPEN != 0 && state / ROUND != last_round).then_some(state + 1)
                };
                joined = self.state.fetch_update(Acquire, Relaxed, join).ok();
                joined.is_some() || idle_since.elapsed() > VIGIL
            });
            let Some(state) = joined else {
                thread::park();
                continue;
            };
            last_round = state / ROUND;
            // SAFETY: this thread is counted in the round, so the task is set and stays borrowed.
            let task = unsafe { *self.task.get() };
            // The caller would wait for ever for a thread that had died.
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| task(index))).is_err() {
                std::process::abort();
            }
            self.state.fetch_sub(1, Release);
        }
    }
}

/// Spins at first, then gives way: the thread that it waits for may need this core.
pub(super) fn wait_until(mut condition: impl FnMut() -> bool) {
    let mut tries = 0u32;
    while !condition() {
        tries = tries.saturating_add(1);
        if tries < 1000 {
            std::hint::spin_loop()
        } else {
            thread::yield_now()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_item_is_done_once_in_every_round() {
        let mut workers = Workers::new(5).unwrap();
        for items in 0..300 {
            let counts = (0..items).map(|_| AtomicUsize::new(0)).collect_vec();
            workers.for_each(items, |item| _ = counts[item].fetch_add(1, Relaxed));
            assert!(
                counts.iter().all(|count| count.load(Relaxed) == 1),
                "with {items} items"
            );
        }
    }
}
