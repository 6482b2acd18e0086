//! An update works in place only if nothing reads the old array, its *base*, afterwards. This
//! arranges that where it can.

use irc_ir::IndexBox;
use irc_ir::schedule::{Access, Action, ArrayId, OperandId, Schedule, Step};
use itertools::{Itertools, izip};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) fn free_bases(schedule: &Schedule, mut steps: Vec<Step>) -> Vec<Step> {
    redirect_readers(schedule, &mut steps);
    delay_updates(steps)
}

/// The array that an update makes of its base, and where the two differ.
struct Successor<'a> {
    array: ArrayId,
    store: &'a Access,
    region: IndexBox,
}

/// A later launch that reads only what an update leaves alone reads the new array.
fn redirect_readers(schedule: &Schedule, steps: &mut [Step]) {
    let mut successors = FxHashMap::<ArrayId, Successor>::default();
    for step in steps {
        let Action::Launch(launch) = &mut step.action else {
            continue;
        };
        let kernel = schedule.kernel(launch.kernel);
        if launch.owner_masked.is_none() {
            for (operand, input) in izip!((0..).map(OperandId::Loaded), &mut launch.inputs) {
                let shape = &schedule.array(*input).ty.shape;
                let reads_the_same = |next: &&Successor| {
                    let mut loads = kernel.loads().filter(|load| load.operand == operand);
                    loads.all(|load| load.misses(next.store, &next.region, shape))
                };
                while let Some(next) = successors.get(input).filter(reads_the_same) {
                    *input = next.array;
                }
            }
        }
        if let Some(base) = launch.updated() {
            let successor = Successor {
                array: launch.outputs[0].array,
                store: &kernel.stores[0].access,
                region: launch.region.clone(),
            };
            successors.insert(base, successor);
        }
    }
}

/// A step, and all that it and its blocks read.
struct Reader {
    step: Step,
    reads: FxHashSet<ArrayId>,
}

/// An update, with all that follows from it, moves behind its base's other readers.
fn delay_updates(steps: Vec<Step>) -> Vec<Step> {
    let reader = |step: Step| Reader {
        reads: step.all_reads(),
        step,
    };
    let mut steps = steps.into_iter().map(reader).collect_vec();
    let mut later_readers = FxHashMap::<ArrayId, usize>::default();
    for position in (0..steps.len()).rev() {
        let Reader { step, reads } = &steps[position];
        let base = step.as_launch().and_then(|launch| launch.updated());
        let rivals = base.and_then(|base| later_readers.get(&base).copied());
        for &array in reads {
            *later_readers.entry(array).or_default() += 1;
        }
        let (Some(base), Some(rivals)) = (base, rivals) else {
            continue;
        };
        let mut later = (position + 1..steps.len()).filter(|&k| steps[k].reads.contains(&base));
        let last = later.nth(rivals - 1).expect("they were counted");

        let span = position..=last;
        let is_delayed = dependents_of_first(&steps[span.clone()]);
        let mut others = izip!(&steps[span.clone()], &is_delayed).skip(1);
        if !others.any(|(other, &is_delayed)| is_delayed && other.reads.contains(&base)) {
            let moved = izip!(steps.drain(span), is_delayed).sorted_by_key(|(_, late)| *late);
            steps.splice(position..position, moved.map(|(step, _)| step));
        }
    }
    steps.into_iter().map(|reader| reader.step).collect()
}

/// For each step, whether it is the first or depends on it.
fn dependents_of_first(steps: &[Reader]) -> Vec<bool> {
    let mut tainted = FxHashSet::default();
    let depends = |(position, Reader { step, reads }): (usize, &Reader)| {
        let depends = position == 0 || !reads.is_disjoint(&tainted);
        if depends {
            tainted.extend(step.defines());
        }
        depends
    };
    steps.iter().enumerate().map(depends).collect()
}
