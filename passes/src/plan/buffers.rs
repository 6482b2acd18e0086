//! Finds each array's last use, and the launches that can write over an operand.

use irc_ir::schedule::{
    Action, ArrayId, Block, Buffering, Exchange, Expr, Kernel, Launch, Schedule, Step, Transfer,
    Walk,
};
use itertools::{Itertools, izip};
use rustc_hash::FxHashSet;

use super::declare;
use super::updates::{Hazard, hazard};

pub(super) fn assign_buffers(schedule: &mut Schedule) {
    let mut main = std::mem::take(&mut schedule.main);
    assign_in(schedule, &mut main);
    schedule.main = main;
}

/// Returns the arrays of enclosing blocks that this one reads.
fn assign_in(schedule: &mut Schedule, block: &mut Block) -> FxHashSet<ArrayId> {
    block.steps = std::mem::take(&mut block.steps)
        .into_iter()
        .flat_map(|step| protect_update(schedule, step))
        .collect();
    let own: FxHashSet<_> = block
        .steps
        .iter()
        .flat_map(Step::defines)
        .chain(block.params.iter().copied())
        .collect();
    let mut live: FxHashSet<_> = block.results.iter().copied().collect();
    for step in block.steps.iter_mut().rev() {
        let nested = step
            .blocks_mut()
            .into_iter()
            .flat_map(|inner| assign_in(schedule, inner))
            .collect_vec();
        let touched = [step.reads(), step.defines(), nested].concat();
        step.last_uses = touched
            .into_iter()
            .filter(|&array| live.insert(array) && own.contains(&array))
            .sorted()
            .collect();
        if let Action::Launch(launch) = &mut step.action {
            reuse_inputs(schedule, launch, &step.last_uses);
        }
    }
    &live - &own
}

/// An update in place must not change what its own kernel has yet to read. If it might, it works on
/// a copy.
fn protect_update(schedule: &mut Schedule, mut step: Step) -> Vec<Step> {
    let Action::Launch(launch) = &mut step.action else {
        return vec![step];
    };
    let from = match hazard(schedule, launch) {
        None => return vec![step],
        Some(Hazard::OwnElement(input)) => {
            let kernel = &mut schedule.kernels[launch.kernel.0];
            kernel
                .aliases
                .push((input, kernel.stores[0].access.operand));
            return vec![step];
        }
        Some(Hazard::NeedsCopy(base)) => base,
    };
    let to = declare(schedule, schedule.array(from).clone());
    launch.outputs[0].buffer = Buffering::Update(to);
    let copy = Exchange {
        transfers: vec![Transfer::Copy { from, to }],
        group: None,
    };
    vec![Step::new(Action::Exchange(copy), &step.loc), step]
}

/// Writing over a line that was just read spares the cache from fetching another.
fn reuse_inputs(schedule: &mut Schedule, launch: &mut Launch, last_uses: &[ArrayId]) {
    let kernel = &mut schedule.kernels[launch.kernel.0];
    if !is_one_sweep(kernel) || kernel.stores.len() != launch.outputs.len() {
        return;
    }
    for (store, output) in izip!(&kernel.stores, &mut launch.outputs)
        .filter(|(store, output)| output.buffer == Buffering::Fresh && !store.per_row)
    {
        let suits = |&(input, array): &(usize, &ArrayId)| {
            let loads = kernel.exprs.iter().filter_map(|(expr, _)| {
                if let Expr::Load(load) = expr {
                    Some(load)
                } else {
                    None
                }
            });
            last_uses.contains(array)
                && schedule.arrays[array.index()] == schedule.arrays[output.array.index()]
                && kernel.aliases.iter().all(|&(taken, _)| taken != input)
                && loads
                    .filter(|load| load.operand == input)
                    .all(|load| load.map.is_identity() && load.shifts.is_empty())
        };
        if let Some((input, &array)) = launch.inputs.iter().enumerate().find(suits) {
            kernel.aliases.push((input, store.access.operand));
            output.buffer = Buffering::Reuse(array);
        }
    }
}

/// Whether each point is visited once.
fn is_one_sweep(kernel: &Kernel) -> bool {
    let is_folded = |id| matches!(kernel.expr(id), Expr::Folded { .. });
    let mut used = kernel
        .exprs
        .iter()
        .flat_map(|(expr, _)| expr.inputs())
        .chain(kernel.folds.iter().flat_map(|fold| fold.inputs.clone()));
    match kernel.walk {
        Walk::Parallel => true,
        Walk::Reduce { .. } => {
            !used.any(is_folded)
                && kernel
                    .stores
                    .iter()
                    .all(|store| store.per_row || !is_folded(store.value))
        }
        Walk::Scan { .. } | Walk::Ordered { .. } => false,
    }
}
