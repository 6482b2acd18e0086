//! The `form-strands` pass: loops and branches whose steps are too small to repay a launch, and
//! runs of such steps in other loops, each become one [strand](irc_ir::schedule::strand).
//!
//! It assumes the finished schedule, and changes no step but to say which strand it is in. A strand
//! runs the same kernels on the same boxes, so the bits do not change.

mod cells;
mod lower;
mod resumable;

use irc_ir::schedule::strand::{Strand, StrandId};
use irc_ir::schedule::{Action, ArrayId, Block, Buffering, Launch, Schedule, Step};
use rustc_hash::FxHashSet;

use self::lower::Lowering;

/// A run of fewer launches than this saves too little to be worth a function.
const FEWEST_LAUNCHES: usize = 2;

/// A strand has at most this many expressions. One thread compiles it, in more than linear time.
const MOST_EXPRESSIONS: usize = 6000;

/// A launch adds about this many to those of its kernel.
const EXPRESSIONS_A_LAUNCH: usize = 10;

/// A recurrence adds about this many, to turn its tiles. It also has 32 KiB of the stack for them.
const EXPRESSIONS_A_RECURRENCE: usize = 300;

/// The elements of the largest array that a strand other than a loop may touch. For larger ones,
/// the executor's sharing of buffers and its time tiles are worth more than the launches cost.
const LARGEST_BESIDE_LAUNCHES: i64 = 1 << 14;

/// The points of the largest launch that is taken from time tiles that the user has asked for.
const MOST_UNTILED_POINTS: i64 = 16;

pub(super) fn form_strands(schedule: &mut Schedule, time_tile: Option<u32>) {
    let info = schedule.target.info().strands;
    let blanks = resumable::blanks(schedule);
    let mut main = std::mem::take(&mut schedule.main);
    let mut former = Former {
        schedule,
        limits: Limits {
            work: info.most_work,
            points: match time_tile {
                Some(2..) => MOST_UNTILED_POINTS,
                _ => info.most_points,
            },
        },
        blanks,
        strands: Vec::new(),
    };
    former.block(&mut main, Setting::Once);
    schedule.strands = former.strands;
    schedule.main = main;
}

/// The most that one launch of a strand may have.
#[derive(Clone, Copy)]
struct Limits {
    work: i64,
    points: i64,
}

impl Limits {
    /// Whether the launch is one call of its kernel, which is too small to share among threads.
    fn admit(self, schedule: &Schedule, launch: &Launch) -> bool {
        let kernel = schedule.kernel(launch.kernel);
        let points = launch.region.volume();
        let mut buffers = launch.outputs.iter().map(|output| output.buffer);
        points <= self.points
            && points.saturating_mul(kernel.cost()) <= self.work
            && !launch.domain.is_split()
            && launch.overlap.is_none()
            && kernel.product.is_none()
            && kernel.walk.parts() == 1
            && kernel.pipeline_halo().is_none()
            && !buffers.any(|buffer| buffer == Buffering::Partial)
    }
}

/// How the steps of a block are run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Setting {
    /// Outside all loops.
    Once,
    /// In a loop whose launches may be held back for time tiles. A tile can take in a small
    /// launch that depends on a large one, but would have to end at a strand.
    Tiled,
    /// In any other loop.
    Often,
}

struct Former<'a> {
    schedule: &'a Schedule,
    limits: Limits,
    /// The arrays that start out with nothing in them.
    blanks: FxHashSet<ArrayId>,
    strands: Vec<Strand>,
}

impl Former<'_> {
    fn block(&mut self, block: &mut Block, setting: Setting) {
        let mut rest = &mut block.steps[..];
        while !rest.is_empty() {
            let count = self.longest_run(rest, setting);
            let (run, later) = rest.split_at_mut(count.max(1));
            if count == 0 || !self.form(run) {
                run.iter_mut().for_each(|step| self.within(step, setting));
            }
            rest = later;
        }
    }

    /// Looks for strands in the blocks of a step that is in none.
    fn within(&mut self, step: &mut Step, setting: Setting) {
        let setting = match &step.action {
            // Only launches may stand in a round.
            Action::Repeat {
                rounds: Some(_), ..
            } => return,
            Action::Repeat { body, .. } if self.may_be_tiled(body) => Setting::Tiled,
            Action::While { body, .. } if self.may_be_tiled(body) && self.fills_tiles(body) => {
                Setting::Tiled
            }
            Action::Repeat { .. } | Action::While { .. } => Setting::Often,
            _ => setting,
        };
        for block in step.blocks_mut() {
            self.block(block, setting);
        }
    }

    /// A call or a `while` would end each tile anyway.
    fn may_be_tiled(&self, body: &Block) -> bool {
        let waits = |step: &Step| matches!(step.action, Action::Call(_) | Action::While { .. });
        let is_large = |step: &Step| {
            let launch = step.as_launch();
            launch.is_some_and(|launch| !self.limits.admit(self.schedule, launch))
        };
        !body.steps.iter().any(waits) && body.all_steps().into_iter().any(is_large)
    }

    /// The condition of a `while` may end each tile too. So it gives up its strands only beside a
    /// launch that dwarfs them.
    fn fills_tiles(&self, body: &Block) -> bool {
        let fewest = self.schedule.target.info().fewest_tiled_points;
        let mut launches = body.steps.iter().filter_map(Step::as_launch);
        launches.any(|launch| {
            let shard = launch.domain.largest(&self.schedule.mesh);
            launch.region.volume().min(shard.iter().product()) >= fewest
        })
    }

    /// How many of the first steps may share a strand.
    fn longest_run(&self, steps: &[Step], setting: Setting) -> usize {
        let mut expressions = 0;
        let joins = |step: &&Step| {
            expressions += self.expressions(step);
            expressions <= MOST_EXPRESSIONS
                && self.touches_little(step)
                && self.lower(std::slice::from_ref(step)).is_some()
        };
        let count = match setting {
            _ if !self.can_poll() => 0,
            Setting::Often => steps.iter().take_while(joins).count(),
            Setting::Tiled if !steps[0].blocks().is_empty() => {
                steps[..1].iter().take_while(joins).count()
            }
            Setting::Tiled | Setting::Once => 0,
        };
        let is_loop = matches!(
            steps[0].action,
            Action::Repeat { .. } | Action::While { .. }
        );
        let stands_alone = is_loop && self.expressions(&steps[0]) <= MOST_EXPRESSIONS;
        count.max(stands_alone.into())
    }

    /// Makes a strand of `run` if that can be done, and pays.
    fn form(&mut self, run: &mut [Step]) -> bool {
        let has_control = run.iter().any(|step| !step.blocks().is_empty());
        let launches = run.iter().filter_map(Step::as_launch).count();
        if !has_control && launches < FEWEST_LAUNCHES {
            return false;
        }
        let Some(strand) = self.lower(run) else {
            return false;
        };
        for step in run {
            step.strand = Some(StrandId(self.strands.len()));
        }
        self.strands.push(strand);
        true
    }

    fn lower(&self, steps: &[Step]) -> Option<Strand> {
        let strand = Lowering::strand(self.schedule, self.limits, steps)?;
        let suits = self.can_poll() || resumable::suits(self.schedule, &strand, &self.blanks);
        suits.then_some(strand)
    }

    fn can_poll(&self) -> bool {
        self.schedule.target.info().strands.can_poll
    }

    fn touches_little(&self, step: &Step) -> bool {
        let mut touched = step.all_reads().into_iter().chain(step.defines());
        touched.all(|array| self.schedule.array(array).layout.len <= LARGEST_BESIDE_LAUNCHES)
    }

    fn expressions(&self, step: &Step) -> usize {
        let nested = step.blocks().into_iter().flat_map(Block::all_steps);
        let launches = nested.chain([step]).filter_map(Step::as_launch);
        let of_launch = |launch: &Launch| {
            let kernel = self.schedule.kernel(launch.kernel);
            let around = match kernel.is_recurrence() {
                true => EXPRESSIONS_A_RECURRENCE,
                false => EXPRESSIONS_A_LAUNCH,
            };
            kernel.exprs.len() + around
        };
        launches.map(of_launch).sum()
    }
}
