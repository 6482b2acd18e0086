//! Splits off the steps of a loop's body that need messages but feed nothing back: receivers, and
//! diagnostics such as a total energy. They can wait for the end of a round, so they need not stop
//! deep halos or time tiling.
//!
//! The body hands over what they read. Of a large array it copies out just the cells that they
//! need.

use irc_ir::schedule::{
    Access, Action, ArrayDecl, ArrayId, Block, Buffering, Expr, ExprId, Kernel, KernelId, Launch,
    Output, Placement, Schedule, Step, Store, Tail, Walk,
};
use irc_ir::{IndexBox, IndexMap, Interval, SourceLoc};
use itertools::{Itertools, izip};
use rustc_hash::FxHashSet;

use super::reach::halo_for;
use crate::plan::{declare, intern};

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

    let early = body
        .params
        .iter()
        .copied()
        .chain(body.steps.iter().flat_map(Step::defines))
        .collect_vec();
    let limit = early
        .iter()
        .map(|&array| schedule.array(array).ty.len())
        .max()?
        / SMALL;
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
    let handed = body
        .params
        .iter()
        .copied()
        .chain(body.steps.iter().flat_map(Step::defines))
        .filter(|array| read.contains(array))
        .collect_vec();
    body.results.extend(&handed);
    Some(Split {
        body,
        tail: Tail {
            handed,
            block: tail,
        },
        order: [early_state, late_state].concat(),
    })
}

/// The arrays that depend on a message other than a halo, in this step or an earlier one.
fn late_arrays(schedule: &Schedule, body: &Block) -> FxHashSet<ArrayId> {
    let is_local = |step: &Step| {
        let Action::Launch(launch) = &step.action else {
            return false;
        };
        schedule.kernel(launch.kernel).loads().all(|load| {
            launch.serves(load)
                || halo_for(
                    &schedule.mesh,
                    &launch.domain,
                    load,
                    schedule.array(launch.inputs[load.operand]).partition(),
                )
                .is_some()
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

/// Makes the tail read excerpts of `array` in its place, and returns the launches that copy them
/// out.
fn excerpt_for(
    schedule: &mut Schedule,
    tail: &mut Block,
    array: ArrayId,
    limit: i64,
) -> Option<Vec<Step>> {
    let shape = schedule.array(array).ty.shape.clone();
    let touched = |load: &Access| -> IndexBox {
        let is_anywhere = |dim: usize| {
            load.map[dim].period.is_some() || load.shifts.iter().any(|&(shifted, _)| shifted == dim)
        };
        let range = |dim: usize| {
            if is_anywhere(dim) {
                Interval::new(0, shape[dim])
            } else {
                load.map[dim].image(&load.guard)
            }
        };
        (0..shape.len())
            .map(range)
            .collect::<IndexBox>()
            .intersect(&IndexBox::of_shape(&shape))
    };
    let mut copies = Vec::new();
    let mut total = 0;
    for step in &mut tail.steps {
        let Action::Launch(launch) = &mut step.action else {
            continue;
        };
        let Some(operand) = launch.inputs.iter().position(|&input| input == array) else {
            continue;
        };
        if launch.served == Some(array) {
            return None;
        }
        let mut kernel = schedule.kernel(launch.kernel).clone();
        let mut regions: Vec<IndexBox> = Vec::new();
        let is_of_array = |load: &Access| launch.inputs[load.operand] == launch.inputs[operand];
        for region in kernel.loads().filter(|load| is_of_array(load)).map(touched) {
            match regions.iter_mut().find(|known| {
                known.hull(&region).volume() <= 4 * (known.volume() + region.volume())
            }) {
                Some(known) => *known = known.hull(&region),
                None => regions.push(region),
            }
        }
        total += regions.iter().map(IndexBox::volume).sum::<i64>();
        let excerpts = regions
            .iter()
            .map(|region| copy_out(schedule, array, region, &step.loc))
            .collect_vec();

        let mut inputs = Vec::new();
        for (expr, _) in &mut kernel.exprs {
            let Expr::Load(load) = expr else { continue };
            let excerpt = izip!(&regions, &excerpts)
                .find(|(region, _)| is_of_array(load) && region.covers(&touched(load)));
            load.operand = intern(
                &mut inputs,
                excerpt.map_or(launch.inputs[load.operand], |(_, copy)| copy.defines()[0]),
            );
        }
        kernel.stores.iter_mut().for_each(|store| {
            store.access.operand = store.access.operand - launch.inputs.len() + inputs.len()
        });
        (launch.kernel, launch.inputs) = (add_kernel(schedule, kernel), inputs);
        copies.extend(excerpts);
    }
    (total <= limit && !tail.all_reads().contains(&array)).then_some(copies)
}

fn copy_out(schedule: &mut Schedule, array: ArrayId, region: &IndexBox, loc: &SourceLoc) -> Step {
    let ty = schedule.array(array).ty.clone();
    let domain = schedule.array(array).partition().clone();
    let access = |operand, guard| Access {
        operand,
        map: IndexMap::identity(ty.ndim()),
        shifts: Vec::new(),
        guard,
    };
    let kernel = Kernel {
        shape: ty.shape.clone(),
        shard: domain.largest(&schedule.mesh),
        operands: Vec::new(),
        aliases: Vec::new(),
        exprs: vec![(Expr::Load(access(0, region.clone())), ty.dtype)],
        folds: Vec::new(),
        stores: vec![Store {
            access: access(1, ty.bounds()),
            value: ExprId(0),
            combiner: None,
            per_row: false,
        }],
        walk: Walk::Parallel,
        product: None,
    };
    let decl = ArrayDecl::new(
        &schedule.mesh,
        ty,
        Placement::Excerpt(domain.clone(), region.clone()),
    );
    let outputs = vec![Output {
        array: declare(schedule, decl),
        buffer: Buffering::Fresh,
    }];
    let kernel = add_kernel(schedule, kernel);
    let region = region.clone();
    Step::new(
        Action::Launch(Launch {
            kernel,
            domain,
            region,
            served: None,
            overlap: None,
            inputs: vec![array],
            outputs,
        }),
        loc,
    )
}

fn add_kernel(schedule: &mut Schedule, kernel: Kernel) -> KernelId {
    schedule.kernels.push(kernel);
    KernelId(schedule.kernels.len() - 1)
}
