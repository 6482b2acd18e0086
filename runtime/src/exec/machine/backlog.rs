//! Decides at which exchanges a CPU runs the launches that it holds back for time tiling.
//!
//! A halo needs only their edges, which grow with each exchange. Ranks must all stop at the same
//! one, or each would wait while the others catch up. So the count depends on the schedule alone.

use irc_ir::schedule::{CACHE_LINE, Exchange, Schedule, Transfer};
use itertools::izip;

/// The share of a shard to which the edges may grow.
const THICKEST_EDGES: f64 = 0.3;

#[derive(Default)]
pub(super) struct Backlog {
    /// The share of a shard that the halos so far have reached.
    edges: f64,
}

impl Backlog {
    /// Counts an exchange, and says whether all that is held back should run before it. One that
    /// begins a round has deep halos, so that the round can be a sweep of its own.
    pub fn count_exchange(
        &mut self,
        schedule: &Schedule,
        exchange: &Exchange,
        begins_round: bool,
    ) -> bool {
        if schedule.target.info().has_pipelines {
            return false;
        }
        let reaches = exchange.transfers.iter().map(|it| reach(schedule, it));
        self.edges += reaches.fold(0.0, f64::max);
        let is_due = begins_round || self.edges > THICKEST_EDGES;
        if is_due {
            self.edges = 0.0;
        }
        is_due
    }
}

/// The share of a shard that a transfer needs.
fn reach(schedule: &Schedule, transfer: &Transfer) -> f64 {
    let Transfer::Halo { array, halo } = transfer else {
        return 1.0;
    };
    let decl = schedule.array(*array);
    let shard = decl.placement.largest(&schedule.mesh);
    let share = |(dim, &extent, (low, high)): (usize, &i64, &(i64, i64))| {
        // A face across the rows takes whole vectors of each.
        let is_row = dim + 1 == shard.len();
        let unit = if is_row {
            CACHE_LINE / size_of::<f32>()
        } else {
            1
        };
        (unit as i64 * (low + high)) as f64 / extent.max(1) as f64
    };
    izip!(0.., &shard, &halo.widths.0).map(share).sum()
}
