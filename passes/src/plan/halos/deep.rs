//! Deep halos: a loop exchanges once for all the stages of a step, or for several steps, and
//! computes the ghost cells that it would otherwise have been sent.
//!
//! This suits a body whose loads all stay near their device's shard, and in which whatever feeds a
//! later stencil is computed point by point.

use irc_ir::schedule::{ArrayId, Block, Halo, Launch, Margins, Overlap, Schedule, Target};
use itertools::{Itertools, izip};

use super::needs::Grid;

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

/// `forced` is the depth that the user asked for, and `count` the number of steps if it is known.
pub(super) fn plan(
    schedule: &Schedule,
    body: &Block,
    count: Option<i64>,
    forced: Option<u32>,
) -> Option<DeepHalos> {
    let grid = Grid::of(schedule, body)?;
    let (needs, computed) = grid.needs(body)?;
    let mut growth = grid.nothing().margins;
    body.params
        .iter()
        .filter_map(|param| needs.get(param))
        .for_each(|need| growth.include(&need.margins));
    if growth.is_none() {
        return None;
    }
    let stage_overhead = computed
        .iter()
        .map(|need| grid.overhead(&need.margins))
        .sum::<f64>()
        / computed.len() as f64;
    let depth = match forced {
        Some(depth) => i64::from(depth).min(DEEPEST_FORCED),
        None if stage_overhead > STAGE_OVERHEAD => return None,
        None => {
            let deepest = if schedule.target == Target::Cpu {
                16
            } else {
                4
            };
            (1 + (2.0 * STEP_OVERHEAD / grid.overhead(&growth)) as i64).min(deepest)
        }
    };
    let depth = depth.min(count.unwrap_or(depth)).max(1);
    if depth == 1 && stage_overhead == 0.0 {
        return None;
    }

    let made = grid
        .launches
        .iter()
        .flat_map(|launch| &launch.outputs)
        .map(|output| output.array)
        .collect_vec();
    let incoming = needs
        .iter()
        .filter(|(array, _)| !made.contains(array))
        .sorted_by_key(|(array, _)| **array);
    let halos = incoming.filter_map(|(&array, need)| {
        let partition = schedule.array(array).partition();
        let widths = grid.along(
            partition,
            &need
                .margins
                .plus(if need.grows { depth - 1 } else { 0 }, &growth),
        );
        (!widths.is_none()).then(|| {
            (
                array,
                Halo {
                    widths,
                    periodic: grid.wraps(partition),
                    corners: true,
                },
            )
        })
    });
    let overlaps = izip!(&grid.launches, &computed).map(|(Launch { domain, .. }, need)| {
        let growth = if need.grows {
            grid.along(domain, &growth)
        } else {
            Margins::none(domain.ndim())
        };
        (need.is_some() && domain.is_split()).then(|| Overlap {
            margins: grid.along(domain, &need.margins),
            growth,
            periodic: grid.wraps(domain),
        })
    });
    Some(DeepHalos {
        depth,
        halos: halos.collect(),
        overlaps: overlaps.collect(),
    })
}
