//! Lays arrays out in memory, and gives each kernel its operands' strides.
//!
//! All arrays of one dtype and partition get one layout. So loop state swaps buffers freely, and a
//! result can be passed back as the argument that it replaces without a copy.

use irc_ir::schedule::{
    Action, ArrayDecl, ArrayId, Block, Kernel, KernelId, Layout, Margins, Placement, Schedule,
    Target, Transfer,
};
use irc_ir::{DType, Mesh};
use itertools::izip;
use rustc_hash::FxHashMap;

const CACHE_LINE: i64 = 64;

/// Rows shorter than this many aligned units are not padded.
const SHORTEST_PADDED_ROW: i64 = 4;

struct Wishes {
    margins: Margins,
    /// A reshape is free only without gaps.
    is_reshaped: bool,
}

pub(super) fn assign_layouts(schedule: &mut Schedule) {
    let class = |decl: &ArrayDecl| (decl.ty.dtype, decl.placement.clone());
    let none = |decl: &ArrayDecl| {
        (
            class(decl),
            Wishes {
                margins: Margins::none(decl.ty.ndim()),
                is_reshaped: false,
            },
        )
    };
    let mut wishes: FxHashMap<(DType, Placement), Wishes> =
        schedule.arrays.iter().map(none).collect();
    gather_wishes(
        schedule,
        &schedule.main,
        1,
        &mut |array, margins, is_reshaped| {
            let wishes = wishes
                .get_mut(&class(schedule.array(array)))
                .expect("every array has a class");
            margins
                .iter()
                .for_each(|margins| wishes.margins.include(margins));
            wishes.is_reshaped |= is_reshaped;
        },
    );
    for decl in &mut schedule.arrays {
        decl.layout = lay_out(schedule.target, &schedule.mesh, decl, &wishes[&class(decl)]);
    }
}

fn gather_wishes(
    schedule: &Schedule,
    block: &Block,
    depth: i64,
    note: &mut impl FnMut(ArrayId, Option<&Margins>, bool),
) {
    for step in &block.steps {
        match &step.action {
            Action::Exchange(exchange) => {
                for transfer in &exchange.transfers {
                    if let Transfer::Halo { array, halo } = transfer {
                        note(*array, Some(&halo.widths), false);
                    }
                }
            }
            Action::Launch(launch) => {
                let Some(overlap) = &launch.overlap else {
                    continue;
                };
                let widest = overlap.margins.plus(depth - 1, &overlap.growth);
                for store in &schedule.kernel(launch.kernel).stores {
                    let output = launch.operand(store.access.operand);
                    let margins = store
                        .access
                        .map
                        .iter()
                        .map(|index| index.dim.map_or((0, 0), |dim| widest.0[dim]));
                    note(output, Some(&Margins(margins.collect())), false);
                }
            }
            Action::Reshape { from, to } => [from, to]
                .into_iter()
                .for_each(|&array| note(array, None, true)),
            Action::Repeat { rounds, .. } => {
                let depth = rounds.as_ref().map_or(1, |rounds| rounds.depth);
                step.blocks()
                    .into_iter()
                    .for_each(|inner| gather_wishes(schedule, inner, depth, note))
            }
            Action::While { .. } | Action::If { .. } => step
                .blocks()
                .into_iter()
                .for_each(|inner| gather_wishes(schedule, inner, 1, note)),
        }
    }
}

fn lay_out(target: Target, mesh: &Mesh, decl: &ArrayDecl, wishes: &Wishes) -> Layout {
    let dtype = decl.ty.dtype;
    let size = decl.ty.dtype.size() as i64;
    let extents: Vec<_> = izip!(decl.placement.largest(mesh), &wishes.margins.0)
        .map(|(n, (low, high))| n + low + high)
        .collect();
    let mut layout = Layout {
        margins: wishes.margins.clone(),
        ..Layout::dense(dtype, &extents)
    };
    let (Some(&row), Placement::Owned(partition)) = (extents.last(), &decl.placement) else {
        return layout;
    };
    let last = &partition.0[extents.len() - 1];
    let unit = if target == Target::Cpu {
        CACHE_LINE
    } else {
        2 * CACHE_LINE
    } / size;
    if row < SHORTEST_PADDED_ROW * unit || (wishes.is_reshaped && wishes.margins.is_none()) {
        layout.align = if !last.is_split() && row > 0 {
            unit.min(1 << row.trailing_zeros())
        } else {
            1
        };
        return layout;
    }
    // A launch on a periodic image moves addresses by the extent, and a GPU relies on what `align`
    // promises.
    let has_images = target == Target::Cuda && wishes.margins.0[extents.len() - 1] != (0, 0);
    layout.align = if has_images {
        unit.min(1 << last.extent.trailing_zeros())
    } else {
        unit
    };
    // Where the row is split, a shard may start anywhere in an aligned unit.
    let slack = if last.is_split() { unit - 1 } else { 0 };
    layout.len = (row + slack + unit - 1) / unit * unit;
    for dim in (0..extents.len() - 1).rev() {
        // Neighbours a multiple of half a page apart would compete for the same cache sets.
        if target == Target::Cpu
            && layout.len * size % 2048 == 0
            && layout.len * size >= 4096
            && extents[dim] > 1
        {
            layout.len += if layout.len * size >= 1 << 15 {
                5 * unit
            } else {
                unit
            };
        }
        layout.strides[dim] = layout.len;
        layout.len *= extents[dim];
    }
    layout
}

/// Completes each launch's kernel with its layouts, and keeps one of each set of equal kernels.
pub(super) fn finish_kernels(schedule: &mut Schedule) {
    let mut distinct = FxHashMap::<Kernel, KernelId>::default();
    let drafts = std::mem::take(&mut schedule.kernels);
    let mut blocks = vec![&mut schedule.main];
    while let Some(block) = blocks.pop() {
        for step in &mut block.steps {
            if let Action::Launch(launch) = &mut step.action {
                let operands = launch
                    .operands()
                    .map(|array| schedule.arrays[array.index()].layout.clone())
                    .collect();
                let kernel = Kernel {
                    operands,
                    ..drafts[launch.kernel.0].clone()
                };
                launch.kernel = *distinct.entry(kernel).or_insert_with_key(|kernel| {
                    schedule.kernels.push(kernel.clone());
                    KernelId(schedule.kernels.len() - 1)
                });
            }
            blocks.extend(step.blocks_mut());
        }
    }
}
