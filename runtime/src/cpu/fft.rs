//! FFTs on the host's threads, by `irc-fourier`.
//!
//! Along one dimension, threads share out sheets of lines. Along several, each takes whole blocks
//! through all the steps while they are in its cache: `split-ffts` leaves several only where that
//! pays.

use std::ops::Range;
use std::sync::Arc;

use irc_fourier::{Kind, Plan, Plane, Sheet};
use irc_ir::routine::{Fft, FftKind};
use irc_ir::schedule::Layout;
use irc_ir::{DType, Interval, Result, Shape};
use itertools::{Itertools, chain, izip};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::workers::Workers;
use crate::backend::{Address, NativeCall, Shard};

/// The elements that are worth handing to another thread.
const GRAIN: usize = 16 << 10;

/// Columns are shared out in multiples of this many, so that threads share few cache lines.
const COLUMN_UNIT: usize = 16;

/// Threads that finish early can help the others if each has this many runs of blocks.
const RUNS_A_THREAD: usize = 16;

/// A process that meets ever new lengths starts afresh after this many.
const MOST_PLANS: usize = 256;

/// One for each plane that a step reads, then one for each that it writes.
type PerPlane<T> = SmallVec<[T; 4]>;

/// The plans that have been made.
#[derive(Default)]
pub(super) struct Ffts(FxHashMap<(DType, Kind, i64), Arc<Plan>>);

impl Ffts {
    pub fn run(&mut self, fft: &Fft, call: &NativeCall, workers: &mut Workers) -> Result<()> {
        let arg = &call.args[0];
        let step = |(dim, kind): (usize, FftKind)| {
            let dim = call.lanes + dim;
            (dim, self.plan(arg.dtype, kind, arg.shape[dim]))
        };
        let steps = fft.steps().map(step).collect_vec();
        match &steps[..] {
            [(dim, plan)] => by_sheets(
                &Step::new(plan, 0, *dim, &call.args, &call.results),
                workers,
            ),
            _ => by_blocks(&steps, call, workers),
        }
        Ok(())
    }

    fn plan(&mut self, dtype: DType, kind: FftKind, extent: i64) -> Arc<Plan> {
        let length = kind.length(extent);
        let kind = match kind {
            FftKind::Forward => Kind::Forward,
            FftKind::Inverse => Kind::Inverse,
            FftKind::RealForward => Kind::RealForward,
            FftKind::RealInverse { .. } => Kind::RealInverse,
        };
        if self.0.len() > MOST_PLANS {
            self.0.clear();
        }
        let make = || match dtype {
            DType::F32 => Arc::new(Plan::single(kind, length as usize)),
            _ => Arc::new(Plan::double(kind, length as usize)),
        };
        let plan = self.0.entry((dtype, kind, length)).or_insert_with(make);
        plan.clone()
    }
}

fn by_sheets(step: &Step, workers: &mut Workers) {
    let length = step.along.extent;
    let lines = step.across.extent;
    let unit = if step.along.strides[0] == 1 {
        1
    } else {
        COLUMN_UNIT
    };
    let width = GRAIN.div_ceil(length).next_multiple_of(unit);
    let strips = lines.div_ceil(width);
    let strip = |item: usize| {
        let first = item % strips * width;
        step.run(0, item / strips, first..lines.min(first + width))
    };
    let items = step.sheets() * strips;
    match step.sheets() * lines * length < 2 * GRAIN {
        true => (0..items).for_each(strip),
        false => workers.for_each(items, strip),
    }
}

fn by_blocks(steps: &[(usize, Arc<Plan>)], call: &NativeCall, workers: &mut Workers) {
    let arg = &call.args[0];
    let outer = steps.iter().map(|&(dim, _)| dim).min().unwrap_or(0);
    let blocks: i64 = arg.shape[..outer].iter().product();
    let grains = (arg.shape.iter().product::<i64>() as usize).div_ceil(GRAIN);
    let runs = grains
        .min(blocks as usize)
        .min(RUNS_A_THREAD * workers.count());
    workers.for_each(runs, |run| {
        // A real result cannot hold the spectrum between the steps.
        let mut scratch = Vec::new();
        let between = match call.results.len() {
            1 => block_in(&mut scratch, arg, outer),
            _ => call.results.clone(),
        };
        let step = |(k, (dim, plan)): (usize, &(usize, Arc<Plan>))| {
            let from = if k == 0 { &call.args } else { &between };
            let to = if k + 1 == steps.len() {
                &call.results
            } else {
                &between
            };
            Step::new(plan, outer, *dim, from, to)
        };
        let steps = steps.iter().enumerate().map(step).collect_vec();
        let own = Interval::new(0, blocks).piece(run as i64, runs as i64);
        for block in own.lo as usize..own.hi as usize {
            for step in &steps {
                (0..step.sheets()).for_each(|sheet| step.run(block, sheet, 0..step.across.extent));
            }
        }
    });
}

/// Two planes of the shape of `like`, in which every block over the `outer` dimensions is the same
/// memory. They last as long as `scratch` is left alone.
fn block_in(scratch: &mut Vec<f64>, like: &Shard, outer: usize) -> Vec<Shard> {
    let layout = Layout::dense(like.dtype, &like.shape[outer..]);
    scratch.reserve((2 * layout.bytes()).div_ceil(size_of::<f64>()));
    let start = Address(scratch.as_mut_ptr() as u64);
    let plane = |part: usize| Shard {
        start: start.offset((part * layout.bytes()) as i64),
        strides: chain(Shape::from_elem(0, outer), layout.strides.clone()).collect(),
        ..like.clone()
    };
    vec![plane(0), plane(1)]
}

struct Dim {
    extent: usize,
    strides: PerPlane<i64>,
}

/// The transform along one dimension of any block, as sheets of lines.
struct Step {
    plan: Arc<Plan>,
    planes: PerPlane<Shard>,
    /// How many of the planes are read.
    read: usize,
    /// How many dimensions number the blocks.
    outer: usize,
    /// The dimensions that number the sheets of a block, slowest first.
    stacked: Vec<Dim>,
    across: Dim,
    along: Dim,
}

impl Step {
    fn new(plan: &Arc<Plan>, outer: usize, along: usize, from: &[Shard], to: &[Shard]) -> Self {
        let planes: PerPlane<_> = chain(from, to).cloned().collect();
        let dim = |dim: usize| Dim {
            extent: from[0].shape[dim] as usize,
            strides: planes.iter().map(|plane| plane.strides[dim]).collect(),
        };
        let merge = |slow: Dim, fast: Dim| {
            let mut strides = izip!(&slow.strides, &fast.strides);
            if strides.all(|(&slow, &stride)| slow == stride * fast.extent as i64) {
                let extent = slow.extent * fast.extent;
                return Ok(Dim { extent, ..fast });
            }
            Err((slow, fast))
        };
        let others = (outer..from[0].shape.len()).filter(|&other| other != along);
        let long = others.map(dim).filter(|dim| dim.extent > 1);
        let mut stacked = long.coalesce(merge).collect_vec();
        let single = || Dim {
            extent: 1,
            strides: smallvec![0; planes.len()],
        };
        Self {
            plan: plan.clone(),
            read: from.len(),
            outer,
            across: stacked.pop().unwrap_or_else(single),
            along: dim(along),
            stacked,
            planes,
        }
    }

    fn sheets(&self) -> usize {
        self.stacked.iter().map(|dim| dim.extent).product()
    }

    fn run(&self, block: usize, sheet: usize, lines: Range<usize>) {
        let plane = |(k, shard): (usize, &Shard)| {
            let mut elements = lines.start as i64 * self.across.strides[k];
            let mut rest = sheet;
            for dim in self.stacked.iter().rev() {
                elements += (rest % dim.extent) as i64 * dim.strides[k];
                rest /= dim.extent;
            }
            let bytes = elements * shard.dtype.size() as i64;
            Plane {
                start: shard.block(self.outer, block).offset(bytes).0 as *mut u8,
                along: self.along.strides[k] as isize,
                across: self.across.strides[k] as isize,
            }
        };
        let planes: PerPlane<_> = self.planes.iter().enumerate().map(plane).collect();
        let (from, to) = planes.split_at(self.read);
        let lines = lines.len();
        // SAFETY: the executor vouches for the shards, which are apart or else the very same
        // memory, and threads take different lines.
        unsafe { self.plan.run(Sheet { lines, from, to }) }
    }
}
