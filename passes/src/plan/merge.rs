//! Completes each launch's kernel with its layouts, and keeps one of each set of equal kernels.

use irc_ir::schedule::{Action, ArrayId, Kernel, KernelId, PerOperand, Schedule};
use rustc_hash::FxHashMap;

pub(super) fn merge_kernels(schedule: &mut Schedule) {
    let Schedule {
        arrays,
        kernels,
        main,
        ..
    } = schedule;
    let layout = |array: &ArrayId| arrays[array.index()].layout.clone();
    let drafts = std::mem::take(kernels);
    let mut distinct = FxHashMap::<Kernel, KernelId>::default();
    let mut blocks = vec![main];
    while let Some(block) = blocks.pop() {
        for step in &mut block.steps {
            if let Action::Launch(launch) = &mut step.action {
                let mut kernel = drafts[launch.kernel.0].clone();
                kernel.operands = PerOperand {
                    loaded: launch.inputs.iter().map(layout).collect(),
                    stored: launch
                        .outputs
                        .iter()
                        .map(|output| layout(&output.array))
                        .collect(),
                };
                launch.kernel = *distinct.entry(kernel).or_insert_with_key(|kernel| {
                    kernels.push(kernel.clone());
                    KernelId(kernels.len() - 1)
                });
            }
            blocks.extend(step.blocks_mut());
        }
    }
}
