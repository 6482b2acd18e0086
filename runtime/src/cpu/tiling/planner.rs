//! Makes the sweeps of a chain, and remembers them: a loop brings the same jobs again and again, and
//! the other threads wait while one is planned.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use itertools::{Itertools, izip};
use rustc_hash::{FxHashMap, FxHasher};

use super::axis::Axis;
use super::model::Model;
use super::skew::Skews;
use super::sweep::{Sweep, Tiling};
use super::touch::Touch;
use crate::cpu::job::Job;

/// The most of each that are remembered.
const MOST_CHOICES: usize = 256;
const MOST_SWEEPS: usize = 32;

pub(super) struct Planner {
    pub model: Model,
    /// How many jobs share a sweep, and its tiles, by a digest of the chain. A choice that was made
    /// for another chain can only be slow.
    choices: FxHashMap<u64, Option<(usize, Tiling)>>,
    sweeps: FxHashMap<Pattern, Option<Arc<Sweep>>>,
}

impl Planner {
    pub fn new(model: Model) -> Self {
        Self {
            model,
            choices: FxHashMap::default(),
            sweeps: FxHashMap::default(),
        }
    }

    /// A sweep over the first two or more jobs, unless the first is better run alone.
    pub fn next_sweep(&mut self, jobs: &[Job]) -> Option<Arc<Sweep>> {
        let jobs = &jobs[..compatible(jobs)];
        if jobs.len() < 2 {
            return None;
        }
        let choose = || self.model.choose(jobs);
        let (count, tiling) = recall(&mut self.choices, MOST_CHOICES, digest(jobs), choose)?;
        let jobs = jobs.get(..count)?;
        let plan = || sweep(jobs, &tiling).map(Arc::new);
        recall(&mut self.sweeps, MOST_SWEEPS, Pattern::of(jobs), plan)
    }
}

/// A memory that holds `most` entries forgets them all to take another.
fn recall<K: Hash + Eq, V: Clone>(
    memory: &mut FxHashMap<K, V>,
    most: usize,
    key: K,
    make: impl FnOnce() -> V,
) -> V {
    if memory.len() == most && !memory.contains_key(&key) {
        memory.clear();
    }
    memory.entry(key).or_insert_with(make).clone()
}

/// `None` if the tiling does not suit the jobs.
fn sweep(jobs: &[Job], tiling: &Tiling) -> Option<Sweep> {
    let touches = jobs.iter().map(Touch::all).collect_vec();
    let axes = Axis::all(jobs, &touches);
    let mut skews = axes.iter().map(Skews::new).collect_vec();
    for (job, touches) in izip!(jobs, &touches) {
        for skews in &mut skews {
            skews.push(job, touches);
        }
    }
    // Two axes must not cut one dimension of a job.
    let is_sound = (0..jobs.len()).all(|job| {
        axes.iter()
            .filter_map(|axis| axis.jobs[job].dim)
            .all_unique()
    });
    let suits = tiling.columns.len() == axes.len()
        && (0..axes.len()).all(|axis| !(axes[axis].is_whole && tiling.cuts(axis)));
    (is_sound && suits).then(|| Sweep::new(jobs, &skews, tiling))
}

/// All that decides which points of some jobs depend on which. Buffers are numbered as they first
/// appear, so a loop that swaps them keeps its pattern.
#[derive(PartialEq, Eq, Hash)]
struct Pattern(Vec<i64>);

impl Pattern {
    fn of(jobs: &[Job]) -> Self {
        let mut buffers = FxHashMap::default();
        let mut words = Vec::new();
        for job in jobs {
            // The function fixes how many words each part has, but for the last.
            let kernel = &job.function.kernel;
            words.push(job.function.serial);
            words.extend(&job.words[..kernel.step_word()]);
            words.extend(&job.words[kernel.first_bounds_word()..]);
            for operand in kernel.operands.ids() {
                let unseen = buffers.len() as i64;
                words.push(*buffers.entry(job.buffer(operand)).or_insert(unseen));
                words.push(job.addressing[operand].class as i64);
                words.extend(&job.addressing[operand].wrap);
            }
            words.push(job.shifts.len() as i64);
            for &(shift, value) in &job.shifts {
                words.extend([shift.index() as i64, value]);
            }
        }
        Self(words)
    }
}

/// How many of the jobs can share a sweep: a buffer that passes to an array of another class
/// changes its meaning.
fn compatible(jobs: &[Job]) -> usize {
    let mut classes = FxHashMap::default();
    let mut agrees = |job: &Job| {
        job.addressing.ids().all(|operand| {
            let class = job.addressing[operand].class;
            *classes.entry(job.buffer(operand)).or_insert(class) == class
        })
    };
    jobs.iter().take_while(|job| agrees(job)).count()
}

fn digest(jobs: &[Job]) -> u64 {
    let mut hasher = FxHasher::default();
    for job in jobs {
        job.function.serial.hash(&mut hasher);
        job.words[..job.function.kernel.step_word()].hash(&mut hasher);
    }
    hasher.finish()
}
