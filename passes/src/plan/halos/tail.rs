//! Splits off the steps of a loop's body that need messages but feed nothing back: receivers, and
//! diagnostics such as a total energy. They can wait for the end of a round, so they need not stop
//! deep halos or time tiling.
//!
//! What they read of the body are its *live-outs*. Of a large array, only an excerpt is kept.

use irc_ir::schedule::{ArrayId, Block, Schedule, Step, Tail};
use itertools::{Itertools, izip};
use rustc_hash::FxHashSet;

use super::excerpt::excerpt_for;
use super::reach::halo_for;

/// What is kept for each step of a round may have one element for this many of the loop's largest
/// array.
const SMALL: i64 = 16;

/// A body in two parts. Its state is reordered, with that of the tail last.
pub(super) struct Split {
    pub body: Block,
    pub tail: Tail,
    /// The old position of each piece of state.
    pub order: Vec<usize>,
}

/// Leaves the body as it is. The arrays and kernels that it adds to the schedule do no harm if they
/// go unused.
pub(super) fn split(schedule: &mut Schedule, whole: &Block) -> Option<Split> {
    let late = late_arrays(schedule, whole);
    let is_late = |step: &Step| step.defines().iter().any(|array| late.contains(array));
    let (tail_steps, body_steps): (Vec<_>, Vec<_>) = whole.steps.iter().cloned().partition(is_late);
    if tail_steps.is_empty() || body_steps.is_empty() {
        return None;
    }
    let (late_state, early_state): (Vec<_>, Vec<_>) =
        (0..whole.params.len()).partition(|&k| late.contains(&whole.params[k]));
    let block = |steps, state: &[usize]| {
        let [params, results] = [&whole.params, &whole.results]
            .map(|arrays| state.iter().map(|&k| arrays[k]).collect());
        Block {
            params,
            steps,
            results,
        }
    };
    let mut body = block(body_steps, &early_state);
    let mut tail = block(tail_steps, &late_state);

    let early = body.own_arrays().collect_vec();
    let lengths = early.iter().map(|&array| schedule.array(array).ty.len());
    let limit = lengths.max()? / SMALL;
    let read = tail.all_reads();
    for &array in early.iter().filter(|&array| read.contains(array)) {
        if schedule.array(array).ty.len() > limit {
            let copies = excerpt_for(schedule, &mut tail, array, limit)?;
            let made = body
                .steps
                .iter()
                .position(|step| step.defines().contains(&array))
                .map_or(0, |k| k + 1);
            body.steps.splice(made..made, copies);
        }
    }
    let read = tail.all_reads();
    let live_outs = body
        .own_arrays()
        .filter(|array| read.contains(array))
        .collect_vec();
    body.results.extend(&live_outs);
    Some(Split {
        body,
        tail: Tail {
            live_outs,
            block: tail,
        },
        order: [early_state, late_state].concat(),
    })
}

/// The arrays that depend on a message other than a halo, in this step or an earlier one.
fn late_arrays(schedule: &Schedule, body: &Block) -> FxHashSet<ArrayId> {
    let is_local = |step: &Step| {
        let Some(launch) = step.as_launch() else {
            return false;
        };
        schedule.kernel(launch.kernel).loads().all(|load| {
            let array = schedule.array(launch.operand(load.operand)).partition();
            launch.is_owner_masked(load)
                || halo_for(&schedule.mesh, &launch.domain, load, array).is_some()
        })
    };
    let mut late: FxHashSet<_> = body
        .steps
        .iter()
        .filter(|step| !is_local(step))
        .flat_map(Step::defines)
        .collect();
    loop {
        let known = late.len();
        for step in &body.steps {
            if !step.all_reads().is_disjoint(&late) {
                late.extend(step.defines());
            }
        }
        let carried = izip!(&body.params, &body.results)
            .filter(|(_, result)| late.contains(result))
            .map(|(&param, _)| param)
            .collect_vec();
        late.extend(carried);
        if late.len() == known {
            return late;
        }
    }
}
