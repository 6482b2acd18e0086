//! Lays arrays out in memory.
//!
//! All arrays of one dtype and placement get one layout. So loop state swaps buffers freely, and a
//! result can be passed back as the argument that it replaces without a copy.

use irc_ir::schedule::{
    Action, ArrayDecl, ArrayId, Block, Launch, Layout, Margins, Placement, Schedule, TargetInfo,
    Transfer,
};
use irc_ir::{DType, Mesh};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

/// Rows shorter than this many aligned units are not padded.
const SHORTEST_PADDED_ROW: i64 = 4;

/// A matrix product with fewer rows or columns is joined with its neighbours, if memory allows.
const SHORTEST_LONE_PRODUCT: i64 = 128;

const PAGE: i64 = 4096;

pub(super) fn assign_layouts(schedule: &mut Schedule) {
    let mut survey = Survey {
        schedule,
        classes: FxHashMap::default(),
    };
    survey.block(&schedule.main, 1);
    let mut classes = survey.classes;
    for decl in &mut schedule.arrays {
        let needs = Needs::of(&mut classes, decl);
        decl.layout = lay_out(schedule.target.info(), &schedule.mesh, decl, needs);
    }
}

/// What the steps ask of the layout that a class of arrays shares.
struct Needs {
    margins: Margins,
    /// A reshape is free only without gaps.
    is_reshaped: bool,
    /// Whether its rows must all be one step apart, to be those of one matrix.
    is_one_matrix: bool,
}

type Classes = FxHashMap<(DType, Placement), Needs>;

impl Needs {
    fn of<'a>(classes: &'a mut Classes, decl: &ArrayDecl) -> &'a mut Self {
        let class = (decl.ty.dtype, decl.placement.clone());
        classes.entry(class).or_insert_with(|| Self {
            margins: Margins::none(decl.ty.ndim()),
            is_reshaped: false,
            is_one_matrix: false,
        })
    }
}

struct Survey<'a> {
    schedule: &'a Schedule,
    classes: Classes,
}

impl Survey<'_> {
    fn needs(&mut self, array: ArrayId) -> &mut Needs {
        Needs::of(&mut self.classes, self.schedule.array(array))
    }

    /// `depth` is the number of steps in a round of the loop whose body this is.
    fn block(&mut self, block: &Block, depth: i64) {
        for step in &block.steps {
            let mut inner_depth = 1;
            match &step.action {
                Action::Exchange(exchange) => {
                    for transfer in &exchange.transfers {
                        if let Transfer::Halo { array, halo } = transfer {
                            self.needs(*array).margins.include(&halo.widths);
                        }
                    }
                }
                Action::Launch(launch) => {
                    self.computed_ghosts(launch, depth);
                    self.small_products(launch);
                }
                Action::Reshape { from, to } => {
                    self.needs(*from).is_reshaped = true;
                    self.needs(*to).is_reshaped = true;
                }
                Action::Repeat { rounds, .. } => {
                    inner_depth = rounds.as_ref().map_or(1, |rounds| rounds.depth)
                }
                Action::Call(_) | Action::While { .. } | Action::If { .. } => {}
            }
            for inner in step.blocks() {
                self.block(inner, inner_depth);
            }
        }
    }

    fn small_products(&mut self, launch: &Launch) {
        let kernel = self.schedule.kernel(launch.kernel);
        let Some(product) = &kernel.product else {
            return;
        };
        let users = |dim: usize| kernel.accesses().filter(move |it| it.map.uses(dim));
        for dim in [product.m, product.n] {
            let could_join = |other: usize| {
                other != dim && kernel.shard[other] > 1 && users(other).eq(users(dim))
            };
            let is_short = kernel.shard[dim] < SHORTEST_LONE_PRODUCT;
            if is_short && (0..kernel.shard.len()).any(could_join) {
                for access in users(dim) {
                    self.needs(launch.operand(access.operand)).is_one_matrix = true;
                }
            }
        }
    }

    fn computed_ghosts(&mut self, launch: &Launch, depth: i64) {
        let Some(overlap) = &launch.overlap else {
            return;
        };
        let widest = overlap.margins.plus(depth - 1, &overlap.growth);
        for store in &self.schedule.kernel(launch.kernel).stores {
            let indices = store.access.map.iter();
            let margins = indices.map(|index| index.dim.map_or((0, 0), |dim| widest.0[dim]));
            let output = launch.operand(store.access.operand);
            self.needs(output)
                .margins
                .include(&Margins(margins.collect()));
        }
    }
}

fn lay_out(target: &TargetInfo, mesh: &Mesh, decl: &ArrayDecl, needs: &Needs) -> Layout {
    let size = decl.ty.dtype.size() as i64;
    let extents = izip!(decl.placement.largest(mesh), &needs.margins.0)
        .map(|(n, (low, high))| n + low + high)
        .collect_vec();
    let mut layout = Layout {
        margins: needs.margins.clone(),
        ..Layout::dense(decl.ty.dtype, &extents)
    };
    let (Some(&row), Placement::Owned(partition)) = (extents.last(), &decl.placement) else {
        return layout;
    };
    let last = extents.len() - 1;
    let cut = &partition.0[last];
    let unit = target.row_alignment / size;
    let unit_dividing = |length: i64| unit.min(1 << length.trailing_zeros());

    if row < SHORTEST_PADDED_ROW * unit || (needs.is_reshaped && needs.margins.is_none()) {
        if !cut.is_split() && row > 0 {
            layout.align = unit_dividing(row);
        }
        return layout;
    }
    // A launch on a periodic image moves addresses by the extent.
    let has_images = needs.margins.0[last] != (0, 0);
    layout.align = if has_images && target.needs_alignment {
        unit_dividing(cut.extent)
    } else {
        unit
    };
    // Where the row is split, a shard may start anywhere in an aligned unit.
    let slack = if cut.is_split() { unit - 1 } else { 0 };
    layout.len = (row + slack + unit - 1) / unit * unit;
    let rows = extents[..last].iter().rposition(|&extent| extent > 1);
    for dim in (0..last).rev() {
        let may_pad = extents[dim] > 1 && (!needs.is_one_matrix || Some(dim) == rows);
        if target.avoids_cache_sets && may_pad {
            layout.len += unit * units_of_padding(layout.len * size);
        }
        layout.strides[dim] = layout.len;
        layout.len *= extents[dim];
    }
    layout
}

/// Neighbours a multiple of half a page apart would compete for the same cache sets.
fn units_of_padding(stride_bytes: i64) -> i64 {
    if stride_bytes < PAGE || stride_bytes % (PAGE / 2) != 0 {
        0
    } else if stride_bytes < 8 * PAGE {
        1
    } else {
        5
    }
}
