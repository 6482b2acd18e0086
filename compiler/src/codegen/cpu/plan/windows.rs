//! Sliding windows: gathers whose indices are linear in the kernel's own, as in `x[i + k]`.
//!
//! An index map moves along one dimension an index, so the planner leaves these as run-time
//! indices. An address may move along any number. Here they become plain loads, which are right if
//! the device holds all that they read.

use irc_ir::schedule::{Access, Expr, ExprId, Kernel, KernelBuilder, OperandId};
use irc_ir::{Affine, IndexBox, Interval, ScalarOp};
use itertools::{Itertools, chain, izip};

/// Indices that an operand is read at, with no test that the device holds them.
#[derive(Clone)]
pub(crate) struct Reach {
    pub operand: OperandId,
    pub dim: usize,
    pub indices: Interval,
}

/// `offset + Σ slopes[d]·i[d]`.
#[derive(Clone)]
struct Linear {
    slopes: Vec<i64>,
    offset: i64,
}

/// Rewrites the windows of a kernel that runs within `region`.
pub(super) fn slide_windows(kernel: &mut Kernel, region: &IndexBox) -> Vec<Reach> {
    if kernel.loads().all(|load| load.shifts.is_empty()) {
        return Vec::new();
    }
    let forms = linear_forms(kernel, region);
    let is_linear = |load: &Access| {
        let mut shifts = load.shifts.iter();
        shifts.all(|&(dim, shift)| forms[shift.index()].is_some() && load.map[dim].period.is_none())
    };
    let shifted = kernel.loads().filter(|load| !load.shifts.is_empty());
    let operands = shifted
        .map(|load| load.operand)
        .unique()
        .filter(|&operand| {
            let mut loads = kernel.loads().filter(|load| load.operand == operand);
            loads.all(is_linear)
        });
    let operands = operands.collect_vec();
    if operands.is_empty() {
        return Vec::new();
    }

    // The operand gains a leading dimension of stride 1 for each of the domain's, which takes the
    // steps of its run-time indices.
    let ndim = region.len();
    let layouts = kernel.operands.clone();
    let mut reaches = Vec::new();
    let slides = |load: &&mut Access| operands.contains(&load.operand);
    for load in kernel.loads_mut().filter(slides) {
        let mut steps = vec![0; ndim];
        for (dim, &stride) in layouts[load.operand].strides.iter().enumerate() {
            let Some(shift) = load
                .shift(dim)
                .and_then(|shift| forms[shift.index()].clone())
            else {
                continue;
            };
            let index = Linear::of(load.map[dim], ndim).plus(&shift, 1);
            reaches.push(Reach {
                operand: load.operand,
                dim,
                indices: index.image(&region.intersect(&load.guard)),
            });
            load.map[dim] = load.map[dim].shifted(shift.offset);
            izip!(&mut steps, shift.slopes).for_each(|(step, slope)| *step += slope * stride);
        }
        let leading = izip!(0.., steps).map(|(dim, step)| Affine::new(dim, step, 0));
        load.map = chain(leading, load.map.iter().copied()).collect();
        load.shifts.clear();
    }
    for &operand in &operands {
        kernel.operands[operand]
            .strides
            .insert_many(0, vec![1; ndim]);
    }
    *kernel = without_dead_expressions(kernel);
    reaches
}

fn without_dead_expressions(kernel: &Kernel) -> Kernel {
    let mut builder = KernelBuilder::like(kernel);
    let mut moved: Vec<ExprId> = Vec::new();
    for id in kernel.expr_ids() {
        let expr = kernel.expr(id).map_inputs(|input| moved[input.index()]);
        builder.set_loc(kernel.source.of(id));
        moved.push(builder.intern(expr, kernel.dtype(id)));
    }
    builder.copy_roots(kernel, &moved);
    builder.finish_live().0
}

/// Forms stay below this, so that nothing that is computed from them here overflows.
const LARGEST: i64 = 1 << 30;

/// For each expression, the linear function that it equals throughout `region`, if any. It sees
/// through the clamping and the wrapping of negative indices that array libraries add.
fn linear_forms(kernel: &Kernel, region: &IndexBox) -> Vec<Option<Linear>> {
    let ndim = region.len();
    let mut forms: Vec<Option<Linear>> = Vec::with_capacity(kernel.exprs.len());
    let is_small = |number: i64| number.unsigned_abs() < LARGEST as u64;
    for (expr, dtype) in &kernel.exprs {
        if dtype.is_float() {
            forms.push(None);
            continue;
        }
        let form = match expr {
            Expr::Constant(value) => i64::try_from(value.to_int())
                .ok()
                .map(|value| Linear::constant(value, ndim)),
            Expr::Index(index) if index.period.is_none() => Some(Linear::of(*index, ndim)),
            Expr::Apply(op, args) => {
                let args: Option<Vec<_>> =
                    args.iter().map(|it| forms[it.index()].as_ref()).collect();
                args.and_then(|args| apply(*op, &args, region))
            }
            _ => None,
        };
        let (least, greatest) = dtype.integer_range();
        let fits = |form: &Linear| {
            let is_tame = is_small(form.offset) && form.slopes.iter().copied().all(is_small);
            is_tame && region.iter().all(|range| is_small(range.hi * ndim as i64)) && {
                let image = form.image(region);
                least <= image.lo.into() && i128::from(image.hi - 1) <= greatest
            }
        };
        forms.push(form.filter(fits));
    }
    forms
}

fn apply(op: ScalarOp, args: &[&Linear], region: &IndexBox) -> Option<Linear> {
    use ScalarOp::*;
    let zero = Linear::constant(0, region.len());
    let truth = |holds: bool| Linear::constant(holds.into(), region.len());
    // Whether `x + margin <= y` throughout.
    let is_below = |x: &Linear, y: &Linear, margin| y.plus(x, -1).image(region).lo >= margin;
    match (op, args) {
        (Cast(_), &[x]) => Some(x.clone()),
        (Add, &[x, y]) => Some(x.plus(y, 1)),
        (Sub, &[x, y]) => Some(x.plus(y, -1)),
        (Mul, &[x, y] | &[y, x]) if let Some(factor) = y.as_constant() => {
            Some(zero.plus(x, factor))
        }
        (Min, &[x, y] | &[y, x]) if is_below(x, y, 0) => Some(x.clone()),
        (Max, &[x, y] | &[y, x]) if is_below(x, y, 0) => Some(y.clone()),
        (Lt, &[x, y]) if is_below(x, y, 1) => Some(truth(true)),
        (Lt, &[x, y]) if is_below(y, x, 0) => Some(truth(false)),
        (Select, &[condition, then, otherwise]) => match condition.as_constant()? {
            0 => Some(otherwise.clone()),
            _ => Some(then.clone()),
        },
        _ => None,
    }
}

impl Linear {
    fn constant(offset: i64, ndim: usize) -> Self {
        Self {
            slopes: vec![0; ndim],
            offset,
        }
    }

    fn of(index: Affine, ndim: usize) -> Self {
        let mut form = Self::constant(index.offset, ndim);
        if let Some(dim) = index.dim {
            form.slopes[dim] = index.scale;
        }
        form
    }

    fn as_constant(&self) -> Option<i64> {
        let is_flat = self.slopes.iter().all(|&slope| slope == 0);
        is_flat.then_some(self.offset)
    }

    /// `self + factor·other`.
    fn plus(&self, other: &Self, factor: i64) -> Self {
        Self {
            slopes: izip!(&self.slopes, &other.slopes)
                .map(|(a, b)| a + factor * b)
                .collect(),
            offset: self.offset + factor * other.offset,
        }
    }

    /// The least interval that holds its values over `region`.
    fn image(&self, region: &IndexBox) -> Interval {
        let terms = izip!(0.., &self.slopes).map(|(dim, &slope)| Affine::new(dim, slope, 0));
        let start = Interval::new(self.offset, self.offset + 1);
        terms.fold(start, |sum, term| {
            let term = term.image(region);
            Interval::new(sum.lo + term.lo, sum.hi + term.hi - 1)
        })
    }
}
