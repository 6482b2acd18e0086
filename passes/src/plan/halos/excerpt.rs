//! Copies out the few cells of a large array that a round's tail reads, so that the array itself
//! need not be kept until the tail runs.

use irc_ir::schedule::{
    Access, Action, ArrayId, Block, Buffering, Expr, KernelBuilder, Launch, OperandId, Output,
    Placement, Schedule, Step,
};
use irc_ir::{IndexBox, IndexMap, Interval, SourceLoc};
use itertools::{Itertools, izip};

/// Two boxes share an excerpt if their hull has at most this many times their cells.
const MOST_WASTE: i64 = 4;

/// Makes the tail read excerpts of `array` in its place, and returns the launches that copy them
/// out. `None` if that takes more than `limit` elements, or cannot be done.
pub(super) fn excerpt_for(
    schedule: &mut Schedule,
    tail: &mut Block,
    array: ArrayId,
    limit: i64,
) -> Option<Vec<Step>> {
    let bounds = schedule.array(array).ty.bounds();
    let mut copies = Vec::new();
    let mut total = 0;
    for step in &mut tail.steps {
        let Action::Launch(launch) = &mut step.action else {
            continue;
        };
        if !launch.inputs.contains(&array) {
            continue;
        }
        if launch.owner_masked == Some(array) {
            return None;
        }
        let mut kernel = schedule.kernel(launch.kernel).clone();
        let loads = kernel
            .loads()
            .filter(|load| launch.operand(load.operand) == array);
        let regions = cluster(loads.map(|load| touched(load, &bounds)));
        total += regions.iter().map(IndexBox::volume).sum::<i64>();
        let excerpts = regions
            .iter()
            .map(|region| copy_out(schedule, array, region, &step.loc))
            .collect_vec();

        launch.inputs = kernel.rebind_loads(|load| {
            let source = launch.operand(load.operand);
            let holds_it =
                |region: &IndexBox| source == array && region.covers(&touched(load, &bounds));
            let excerpt = izip!(&regions, &excerpts).find(|(region, _)| holds_it(region));
            excerpt.map_or(source, |(_, copy)| copy.defines()[0])
        });
        launch.kernel = schedule.add_kernel(kernel);
        copies.extend(excerpts);
    }
    (total <= limit && !tail.all_reads().contains(&array)).then_some(copies)
}

/// All that a load may read of an array with these bounds.
fn touched(load: &Access, bounds: &IndexBox) -> IndexBox {
    let range = |dim: usize| -> Interval {
        let is_anywhere = load.map[dim].period.is_some() || load.is_shifted(dim);
        if is_anywhere {
            bounds[dim]
        } else {
            load.map[dim].image(&load.guard)
        }
    };
    let read: IndexBox = (0..bounds.len()).map(range).collect();
    read.intersect(bounds)
}

/// A few boxes that cover all of these.
fn cluster(boxes: impl Iterator<Item = IndexBox>) -> Vec<IndexBox> {
    let mut clusters: Vec<IndexBox> = Vec::new();
    for next in boxes {
        let is_near = |known: &&mut IndexBox| {
            known.hull(&next).volume() <= MOST_WASTE * (known.volume() + next.volume())
        };
        match clusters.iter_mut().find(is_near) {
            Some(known) => *known = known.hull(&next),
            None => clusters.push(next),
        }
    }
    clusters
}

fn copy_out(schedule: &mut Schedule, array: ArrayId, region: &IndexBox, loc: &SourceLoc) -> Step {
    let ty = schedule.array(array).ty.clone();
    let domain = schedule.array(array).partition().clone();
    let identity = IndexMap::identity(ty.ndim());
    let mut builder = KernelBuilder::new(ty.shape.clone(), domain.largest(&schedule.mesh), loc);
    let load = Access::new(OperandId::Loaded(0), identity.clone(), region.clone());
    let element = builder.intern(Expr::Load(load), ty.dtype);
    builder.store(OperandId::Stored(0), identity, element);

    let excerpt = schedule.add_array(ty, Placement::Excerpt(domain.clone(), region.clone()));
    let kernel = schedule.add_kernel(builder.finish());
    let output = Output {
        array: excerpt,
        buffer: Buffering::Fresh,
    };
    let launch = Launch {
        region: region.clone(),
        ..Launch::new(kernel, domain, vec![array], vec![output])
    };
    Step::new(Action::Launch(launch), loc)
}
