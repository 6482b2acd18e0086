//! Runs skewed jobs tile by tile.
//!
//! Tiles that differ only along the *wave* axis form a column, which one thread goes down. Threads
//! claim columns in order, and each keeps just behind those before it, so all work at once and none
//! waits for a thread that is not running.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicUsize};

use irc_ir::{Affine, IndexBox, Interval, Shape};
use itertools::{Itertools, izip};

use super::skew::Skews;
use crate::cpu::code::{Words, narrow};
use crate::cpu::job::Job;
use crate::cpu::workers::{Apart, Workers, wait_until};

/// Rows are cut at multiples of this many elements.
pub(super) const ROW_UNIT: i64 = 16;

/// How a sweep is cut along each axis.
#[derive(Clone, Debug)]
pub(super) struct Tiling {
    /// The axis that threads move along, and the tiles' thickness there.
    pub wave: Option<(usize, i64)>,
    /// The number of columns along each axis; 1 along the wave's.
    pub columns: Shape,
    /// Into how many *stages*, each a column of its own, the jobs are cut. They give threads their
    /// work where the axes across the wave must stay whole.
    pub stages: i64,
}

impl Tiling {
    pub fn cuts(&self, axis: usize) -> bool {
        self.columns[axis] > 1 || self.wave.is_some_and(|(wave, _)| wave == axis)
    }
}

/// A box of a job whose places are its coordinates plus constants.
struct Piece {
    /// Its position in the sweep.
    job: usize,
    stage: i64,
    /// One along each cut.
    runs: Vec<Run>,
}

#[derive(Clone, Copy)]
struct Run {
    coordinate: Affine,
    places: Interval,
    /// What is added to a coordinate to give its place.
    by: i64,
}

impl Run {
    /// Narrows a call to the points whose places are in `tile`. Returns whether there are any.
    fn restrict(&self, words: &mut [i64], tile: Interval) -> bool {
        let mut range = self.places.intersect(tile).shift(-self.by);
        if self.coordinate.scale > 1 {
            range = self.coordinate.preimage(range);
        }
        if let Some(dim) = self.coordinate.dim {
            narrow(words, dim, range);
        }
        !range.is_empty()
    }
}

/// Equal ranges of places along one axis.
#[derive(Clone, Copy)]
struct Cut {
    first: i64,
    size: i64,
    count: i64,
}

impl Cut {
    fn tile(self, index: i64) -> Interval {
        Interval::new(0, self.size).shift(self.first + index * self.size)
    }
}

pub(super) struct Sweep {
    /// How many it covers.
    pub jobs: usize,
    pieces: Vec<Piece>,
    stages: i64,
    /// The columns', then the wave's.
    cuts: Vec<Cut>,
}

impl Sweep {
    pub fn new(jobs: &[Job], skews: &[Skews], tiling: &Tiling) -> Self {
        let axes = tiling
            .columns
            .iter()
            .positions(|&count| count > 1)
            .map(Some)
            .chain([tiling.wave.map(|(axis, _)| axis)])
            .collect_vec();
        let stages = stages_of(jobs, tiling.stages);
        let pieces_of = |(position, job): (usize, &Job)| {
            let runs = axes.iter().map(|axis| {
                let Some(Skews { axis, of_jobs, .. }) = axis.map(|axis| &skews[axis]) else {
                    return vec![Run {
                        coordinate: Affine::fixed(0),
                        places: Interval::new(0, 1),
                        by: 0,
                    }];
                };
                let coordinate = axis.jobs[position];
                let runs = of_jobs[position].runs(coordinate.image(&job.region()), axis.period);
                runs.into_iter()
                    .map(|(range, by)| Run {
                        coordinate,
                        places: range.shift(by),
                        by,
                    })
                    .collect()
            });
            let stage = stages[position];
            runs.multi_cartesian_product()
                .map(move |runs| Piece {
                    job: position,
                    stage,
                    runs,
                })
                .collect_vec()
        };
        let pieces = jobs.iter().enumerate().flat_map(pieces_of).collect_vec();
        let cut = |(k, axis): (usize, &Option<usize>)| {
            let places = pieces.iter().map(|piece| piece.runs[k].places);
            let places = places.fold(Interval::default(), Interval::hull);
            let is_row = axis.is_some_and(|axis| skews[axis].axis.is_row);
            let unit = if is_row && places.len() >= 4 * ROW_UNIT {
                ROW_UNIT
            } else {
                1
            };
            let first = places.lo.div_euclid(unit) * unit;
            let ceiling = |a: i64, b: i64| (a + b - 1) / b;
            let columns = axis.map_or(1, |axis| tiling.columns[axis]);
            let size = match tiling.wave {
                Some((wave, thickness)) if *axis == Some(wave) => thickness,
                _ => ceiling(places.hi - first, columns),
            };
            let size = ceiling(size, unit).max(1) * unit;
            Cut {
                first,
                size,
                count: ceiling(places.hi - first, size),
            }
        };
        Self {
            jobs: jobs.len(),
            cuts: axes.iter().enumerate().map(cut).collect(),
            pieces,
            stages: tiling.stages,
        }
    }

    /// `jobs` begin with those that it was made for, or with others that depend on each other alike.
    pub fn run(&self, jobs: &[Job], workers: &mut Workers) {
        let across = self.cuts[..self.cuts.len() - 1].iter().map(|cut| cut.count);
        let counts: Shape = across.chain([self.stages]).collect();
        let columns = IndexBox::of_shape(&counts).points().collect_vec();
        // For each column, how many (tile, piece) pairs it and all before it have done.
        let progress = columns
            .iter()
            .map(|_| Apart(AtomicI64::new(0)))
            .collect_vec();
        let claimed = AtomicUsize::new(0);
        workers.recruit(&|_| {
            let claims = std::iter::repeat_with(|| claimed.fetch_add(1, Relaxed));
            for column in claims.take_while(|&column| column < columns.len()) {
                let behind = |k: usize| {
                    &progress[column - counts[k + 1..].iter().product::<i64>() as usize].0
                };
                let leaders = columns[column]
                    .iter()
                    .positions(|&index| index > 0)
                    .map(behind)
                    .collect_vec();
                self.column(jobs, &columns[column], &leaders, &progress[column].0);
            }
        });
    }

    /// The last of a column's `indices` is its stage.
    fn column(&self, jobs: &[Job], indices: &[i64], leaders: &[&AtomicI64], progress: &AtomicI64) {
        let (&wave, across) = self
            .cuts
            .split_last()
            .expect("there is always a wave, if of one tile");
        let clip = |(position, piece): (usize, &Piece)| {
            if piece.stage != indices[across.len()] {
                return None;
            }
            let job = &jobs[piece.job];
            let mut words: Words = job.words.clone();
            for (cut, &index, &run) in izip!(across, indices, &piece.runs) {
                run.restrict(&mut words, cut.tile(index)).then_some(())?;
            }
            Some((
                position as i64,
                &*job.function,
                piece.runs[across.len()],
                words,
            ))
        };
        let mut mine = self
            .pieces
            .iter()
            .enumerate()
            .filter_map(clip)
            .collect_vec();
        let mut seen = 0;
        let mut follow = |needed: i64| {
            wait_until(|| {
                if seen < needed {
                    seen = leaders
                        .iter()
                        .map(|leader| leader.load(Acquire))
                        .min()
                        .unwrap_or(i64::MAX);
                }
                seen >= needed
            });
        };
        let pieces = self.pieces.len() as i64;
        for index in 0..wave.count {
            for (position, function, run, words) in &mut mine {
                if run.restrict(words, wave.tile(index)) {
                    follow(index * pieces + *position + 1);
                    function.call(words);
                    progress.store(index * pieces + *position + 1, Release);
                }
            }
            follow((index + 1) * pieces);
            progress.store((index + 1) * pieces, Release);
        }
    }
}

/// The stage of each job, for `count` stages of about equal work.
fn stages_of(jobs: &[Job], count: i64) -> Vec<i64> {
    let work = |job: &Job| job.function.work(&job.words) as f64;
    let total: f64 = jobs.iter().map(work).sum();
    let mut done = 0.0;
    let stage = |job: &Job| {
        let middle = done + work(job) / 2.0;
        done += work(job);
        ((middle / total.max(1.0) * count as f64) as i64).min(count - 1)
    };
    jobs.iter().map(stage).collect()
}
