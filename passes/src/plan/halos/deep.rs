//! Deep halos: a loop exchanges once for all the stages of a step, or for several steps, and computes the ghost cells
//! that it would otherwise have been sent.
//!
//! This suits a body of parallel kernels on one *grid*: whatever a mesh axis splits, it splits with the same cut, and
//! loads move along that cut by small fixed offsets.

use irc_ir::schedule::{
    Access, Action, ArrayId, Block, Buffering, Halo, Launch, Margins, Overlap, Schedule, Target, Walk,
};
use irc_ir::{Cut, Partition};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::reach::halo_for;

/// The share of extra cells that is worth computing to merge the exchanges of a step's stages…
const STAGE_OVERHEAD: f64 = 0.35;
/// …and to skip the exchanges of later steps.
const STEP_OVERHEAD: f64 = 0.1;

/// Halos deeper than this many steps would cost far more than any exchange.
const DEEPEST_FORCED: i64 = 256;

pub(super) struct DeepHalos {
    /// The steps that one exchange serves.
    pub depth: i64,
    /// What each round starts by exchanging.
    pub halos: Vec<(ArrayId, Halo)>,
    /// One for each step of the body.
    pub overlaps: Vec<Option<Overlap>>,
}

/// The ghost cells of an array that must be right, or that a launch computes.
#[derive(Clone)]
struct Need {
    /// In the last step of a round, along each cut of the grid.
    margins: Margins,
    /// Whether later steps depend on it too.
    grows: bool,
}

impl Need {
    fn include(&mut self, other: &Need) {
        self.margins.include(&other.margins);
        self.grows |= other.grows;
    }

    fn is_some(&self) -> bool {
        self.grows || !self.margins.is_none()
    }
}

struct Grid<'a> {
    schedule: &'a Schedule,
    launches: Vec<&'a Launch>,
    cuts: Vec<Cut>,
    periodic: Vec<bool>,
}

/// `forced` is the depth that the user asked for, and `count` the number of steps if it is known.
pub(super) fn plan(schedule: &Schedule, body: &Block, count: Option<i64>, forced: Option<u32>) -> Option<DeepHalos> {
    let grid = Grid::of(schedule, body)?;
    let (needs, computed) = grid.needs(body);
    let mut growth = grid.nothing().margins;
    body.params.iter().filter_map(|param| needs.get(param)).for_each(|need| growth.include(&need.margins));
    if growth.is_none() {
        return None;
    }
    let stage_overhead = computed.iter().map(|need| grid.overhead(&need.margins)).sum::<f64>() / computed.len() as f64;
    let depth = match forced {
        Some(depth) => i64::from(depth).min(DEEPEST_FORCED),
        None if stage_overhead > STAGE_OVERHEAD => return None,
        None => {
            let deepest = if schedule.target == Target::Cpu { 8 } else { 4 };
            (1 + (2.0 * STEP_OVERHEAD / grid.overhead(&growth)) as i64).min(deepest)
        }
    };
    let depth = depth.min(count.unwrap_or(depth)).max(1);
    if depth == 1 && stage_overhead == 0.0 {
        return None;
    }

    let made = grid.launches.iter().flat_map(|launch| &launch.outputs).map(|output| output.array).collect_vec();
    let incoming = needs.iter().filter(|(array, _)| !made.contains(array)).sorted_by_key(|(array, _)| **array);
    let halos = incoming.filter_map(|(&array, need)| {
        let partition = schedule.array(array).partition();
        let widths = grid.along(partition, &need.margins.plus(if need.grows { depth - 1 } else { 0 }, &growth));
        (!widths.is_none()).then(|| (array, Halo { widths, periodic: grid.wraps(partition), corners: true }))
    });
    let overlaps = izip!(&grid.launches, &computed).map(|(Launch { domain, .. }, need)| {
        let growth = if need.grows { grid.along(domain, &growth) } else { Margins::none(domain.ndim()) };
        (need.is_some() && domain.is_split()).then(|| Overlap {
            margins: grid.along(domain, &need.margins),
            growth,
            periodic: grid.wraps(domain),
        })
    });
    Some(DeepHalos { depth, halos: halos.collect(), overlaps: overlaps.collect() })
}

impl<'a> Grid<'a> {
    fn of(schedule: &'a Schedule, body: &'a Block) -> Option<Self> {
        let launches =
            body.steps.iter().map(|step| if let Action::Launch(launch) = &step.action { Some(launch) } else { None });
        let launches: Vec<_> = launches.collect::<Option<_>>()?;
        let cuts = launches
            .iter()
            .flat_map(|launch| &launch.domain.0)
            .filter(|cut| cut.is_split())
            .unique()
            .cloned()
            .collect_vec();
        let mut grid = Self { schedule, periodic: vec![false; cuts.len()], launches: launches.clone(), cuts };
        for launch in launches {
            let kernel = schedule.kernel(launch.kernel);
            if launch.served.is_some() || (launch.domain.is_split() && kernel.walk != Walk::Parallel) {
                return None;
            }
            for access in kernel.accesses() {
                let array = grid.partition(launch, access);
                halo_for(&schedule.mesh, &launch.domain, access, array)?;
                for (cut, index) in izip!(&array.0, access.map.iter()).filter(|(cut, _)| cut.is_split()) {
                    let follows = index.scale == 1 && launch.domain.0[index.dim?] == *cut;
                    let position = grid.position(cut).filter(|_| follows)?;
                    grid.periodic[position] |= index.period.is_some();
                }
            }
        }
        Some(grid)
    }

    fn partition(&self, launch: &Launch, access: &Access) -> &'a Partition {
        self.schedule
            .array(launch.operands().nth(access.operand).expect("the launch has the kernel's operands"))
            .partition()
    }

    fn position(&self, cut: &Cut) -> Option<usize> {
        self.cuts.iter().position(|known| known == cut)
    }

    fn nothing(&self) -> Need {
        Need { margins: Margins::none(self.cuts.len()), grows: false }
    }

    /// Margins along the grid's cuts, as margins along a partition's dimensions.
    fn along(&self, partition: &Partition, margins: &Margins) -> Margins {
        Margins(partition.0.iter().map(|cut| self.position(cut).map_or((0, 0), |k| margins.0[k])).collect())
    }

    fn wraps(&self, partition: &Partition) -> Vec<bool> {
        partition.0.iter().map(|cut| self.position(cut).is_some_and(|k| self.periodic[k])).collect()
    }

    /// The cells in these margins, as a share of a shard's.
    fn overhead(&self, margins: &Margins) -> f64 {
        let share = |(cut, (low, high)): (&Cut, &(i64, i64))| {
            (low + high) as f64 / cut.block(&self.schedule.mesh, 0).len().max(1) as f64
        };
        izip!(&self.cuts, &margins.0).map(share).sum()
    }

    /// What is needed of each array, and what each launch computes. A result's ghosts matter only if the next step
    /// needs them, so a history that is only written gets none.
    fn needs(&self, body: &Block) -> (FxHashMap<ArrayId, Need>, Vec<Need>) {
        let mut carried = Vec::new();
        loop {
            let mut needs: FxHashMap<_, _> =
                carried.iter().map(|&result| (result, Need { grows: true, ..self.nothing() })).collect();
            let mut computed =
                self.launches.iter().rev().map(|launch| self.pull_back(launch, &mut needs)).collect_vec();
            computed.reverse();
            let state =
                izip!(&body.params, &body.results).filter(|(param, _)| needs.get(param).is_some_and(Need::is_some));
            let next = state.map(|(_, &result)| result).collect_vec();
            if next == carried {
                return (needs, computed);
            }
            carried = next;
        }
    }

    /// Adds what the launch reads to `needs`, and returns what it computes.
    fn pull_back(&self, launch: &Launch, needs: &mut FxHashMap<ArrayId, Need>) -> Need {
        let mut computed = self.nothing();
        launch.outputs.iter().filter_map(|output| needs.get(&output.array)).for_each(|need| computed.include(need));
        let mut require =
            |array: ArrayId, need: &Need| needs.entry(array).or_insert_with(|| self.nothing()).include(need);
        for output in &launch.outputs {
            if let Buffering::Update(array) = output.buffer {
                require(array, &computed);
            }
        }
        for access in self.schedule.kernel(launch.kernel).loads() {
            let mut need = Need { grows: computed.grows, ..self.nothing() };
            for (cut, index) in izip!(&self.partition(launch, access).0, access.map.iter()) {
                if let Some(k) = self.position(cut) {
                    let (low, high) = computed.margins.0[k];
                    need.margins.0[k] = (low + (-index.offset).max(0), high + index.offset.max(0));
                }
            }
            require(launch.inputs[access.operand], &need);
        }
        computed
    }
}
