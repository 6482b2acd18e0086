//! An update works in place only if nothing reads the old array afterwards. This arranges that
//! where it can.

use irc_ir::IndexBox;
use irc_ir::schedule::{Access, Action, ArrayId, Buffering, Launch, Schedule, Step, Walk};
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) fn free_bases(schedule: &Schedule, mut steps: Vec<Step>) -> Vec<Step> {
    redirect_readers(schedule, &mut steps);
    delay_updates(steps)
}

/// How a launch that updates an array in place also reads what it writes.
pub(super) enum Hazard {
    /// Each point reads only the element that it writes, from this input.
    OwnElement(usize),
    /// A point may read what another writes, so the update must work on a copy of this array.
    NeedsCopy(ArrayId),
}

pub(super) fn hazard(schedule: &Schedule, launch: &Launch) -> Option<Hazard> {
    let Buffering::Update(base) = launch.outputs.first()?.buffer else {
        return None;
    };
    let input = launch.inputs.iter().position(|&array| array == base)?;
    let kernel = schedule.kernel(launch.kernel);
    let shape = &schedule.array(base).ty.shape;
    let store = &kernel.stores[0].access;
    let loads = kernel
        .loads()
        .filter(|load| load.operand == input)
        .collect_vec();
    let misses = |load: &Access| misses(load, store, &launch.region, shape);
    if loads.iter().all(|load| misses(load)) {
        return None;
    }
    let is_pointwise = kernel.walk == Walk::Parallel
        && store.shifts.is_empty()
        && loads
            .iter()
            .all(|load| load.shifts.is_empty() && (load.map == store.map || misses(load)));
    Some(if is_pointwise {
        Hazard::OwnElement(input)
    } else {
        Hazard::NeedsCopy(base)
    })
}

/// Whether a load reads nothing that a store writes over `region`, in an array of `shape`.
fn misses(load: &Access, store: &Access, region: &IndexBox, shape: &[i64]) -> bool {
    let apart = |dim: usize| {
        let written = store.map[dim].image(region);
        // Ghost cells stand for the cells that they are images of.
        load.map[dim]
            .image(&load.guard)
            .unwrap(shape[dim].max(1))
            .all(|(read, _)| read.intersect(written).is_empty())
    };
    (0..shape.len()).any(|dim| {
        load.shifts
            .iter()
            .chain(&store.shifts)
            .all(|&(shifted, _)| shifted != dim)
            && apart(dim)
    })
}

/// A later launch that reads only what an update leaves alone reads the new array.
fn redirect_readers(schedule: &Schedule, steps: &mut [Step]) {
    let mut successors = FxHashMap::<ArrayId, (ArrayId, &Access, IndexBox)>::default();
    for step in steps {
        let base = updated(step);
        let Action::Launch(launch) = &mut step.action else {
            continue;
        };
        let kernel = schedule.kernel(launch.kernel);
        for (operand, input) in launch
            .inputs
            .iter_mut()
            .enumerate()
            .filter(|_| launch.served.is_none())
        {
            while let Some((next, store, region)) = successors.get(input)
                && kernel.loads().all(|load| {
                    load.operand != operand
                        || misses(load, store, region, &schedule.array(*input).ty.shape)
                })
            {
                *input = *next;
            }
        }
        successors.extend(base.map(|base| {
            (
                base,
                (
                    launch.outputs[0].array,
                    &kernel.stores[0].access,
                    launch.region.clone(),
                ),
            )
        }));
    }
}

/// An update, with all that follows from it, moves behind the old array's other readers.
fn delay_updates(steps: Vec<Step>) -> Vec<Step> {
    let mut steps = steps
        .into_iter()
        .map(|step| (step.all_reads(), step))
        .collect_vec();
    let mut readers = FxHashMap::<ArrayId, usize>::default();
    for position in (0..steps.len()).rev() {
        let (reads, step) = &steps[position];
        let rivals = updated(step).and_then(|base| Some((base, *readers.get(&base)?)));
        reads
            .iter()
            .for_each(|&array| *readers.entry(array).or_default() += 1);
        let Some((base, count)) = rivals else {
            continue;
        };
        let mut later = (position + 1..steps.len()).filter(|&k| steps[k].0.contains(&base));
        let last = later.nth(count - 1).expect("they were counted");

        let mut delayed: FxHashSet<_> = step.defines().into_iter().collect();
        let mut follows = |(reads, step): &(FxHashSet<ArrayId>, Step)| {
            let follows = !reads.is_disjoint(&delayed);
            delayed.extend(step.defines().into_iter().filter(|_| follows));
            follows
        };
        let follows = std::iter::once(true)
            .chain(steps[position + 1..=last].iter().map(&mut follows))
            .collect_vec();
        let moved = &steps[position + 1..=last];
        if moved
            .iter()
            .zip(&follows[1..])
            .all(|((reads, _), follows)| !follows || !reads.contains(&base))
        {
            let sorted = steps
                .drain(position..=last)
                .zip(follows)
                .sorted_by_key(|(_, follows)| *follows);
            steps.splice(position..position, sorted.map(|(step, _)| step));
        }
    }
    steps.into_iter().map(|(_, step)| step).collect()
}

fn updated(step: &Step) -> Option<ArrayId> {
    let Action::Launch(launch) = &step.action else {
        return None;
    };
    launch.outputs.iter().find_map(|output| {
        if let Buffering::Update(base) = output.buffer {
            Some(base)
        } else {
            None
        }
    })
}
