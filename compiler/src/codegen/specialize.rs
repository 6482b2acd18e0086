//! Folds a kernel's boundaries away in a part of its domain where they are decided.
//!
//! The *conditions* of a kernel are its `Within`s, the guards of its loads, and the turn that each
//! wrapped index is on.

use irc_ir::schedule::{Access, Expr, ExprId, Kernel};
use irc_ir::{Affine, DType, IndexBox, Interval, Scalar, ScalarOp};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::analysis::{needed, store_inputs};

/// An index that wraps more often than this is no boundary but a pattern, as in a tiling, and stays
/// a modulo.
const MOST_TURNS: i64 = 4;

/// Where an expression that is dropped goes.
const DEAD: ExprId = ExprId(u32::MAX);

/// A part of a domain: the points whose index in each dimension lies in one of that dimension's
/// intervals.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Zone(pub Vec<Vec<Interval>>);

impl From<&IndexBox> for Zone {
    fn from(region: &IndexBox) -> Self {
        Self(region.iter().map(|&range| vec![range]).collect())
    }
}

impl Zone {
    /// Whether `i[dim]` lies in `range`, if that is the same throughout.
    fn decide(&self, dim: usize, range: Interval) -> Option<bool> {
        let pieces = || self.0[dim].iter();
        if pieces().all(|&piece| range.covers(piece)) {
            Some(true)
        } else {
            pieces()
                .all(|&piece| range.intersect(piece).is_empty())
                .then_some(false)
        }
    }

    fn hull(&self) -> IndexBox {
        self.0
            .iter()
            .map(|pieces| {
                pieces
                    .iter()
                    .copied()
                    .fold(Interval::default(), Interval::hull)
            })
            .collect()
    }
}

/// The ranges of `i[dim]` at whose ends some condition changes.
fn conditions(kernel: &Kernel, dim: usize) -> Vec<Interval> {
    let bounds = kernel.bounds();
    let turns = |index: &Affine| match index.period {
        Some(period)
            if index.dim == Some(dim) && index.image(&bounds).len() / period < MOST_TURNS =>
        {
            let turns = index.image(&bounds).unwrap(period);
            turns
                .map(|(piece, moved)| index.preimage(piece.shift(moved)))
                .collect()
        }
        _ => vec![],
    };
    let ranges = kernel.exprs.iter().flat_map(|(expr, _)| match expr {
        Expr::Within { dim: along, range } if *along == dim => vec![*range],
        Expr::Index(index) => turns(index),
        Expr::Load(access) => access
            .map
            .iter()
            .flat_map(turns)
            .chain([access.guard[dim]])
            .collect(),
        _ => vec![],
    });
    ranges
        .map(|range| range.intersect(bounds[dim]))
        .filter(|range| !range.is_empty())
        .unique()
        .collect()
}

/// The domain's range in `dim`, cut wherever a condition changes.
pub(crate) fn stretches(kernel: &Kernel, dim: usize) -> Vec<Interval> {
    let ends = conditions(kernel, dim)
        .into_iter()
        .flat_map(|range| [range.lo, range.hi]);
    let cuts = ends.chain([0, kernel.shape[dim]]).sorted().dedup();
    cuts.tuple_windows()
        .map(|(lo, hi)| Interval::new(lo, hi))
        .collect()
}

/// The longest range of `i[dim]` over which no condition changes.
pub(crate) fn longest_stretch(kernel: &Kernel, dim: usize) -> Interval {
    stretches(kernel, dim)
        .into_iter()
        .max_by_key(|stretch| stretch.len())
        .unwrap_or_default()
}

/// The largest set of values of `i[dim]` on which all conditions agree, in increasing order.
pub(crate) fn typical(kernel: &Kernel, dim: usize) -> Vec<Interval> {
    let conditions = conditions(kernel, dim);
    let outcome = |stretch: &Interval| {
        conditions
            .iter()
            .map(|range| range.covers(*stretch))
            .collect_vec()
    };
    let classes = stretches(kernel, dim)
        .into_iter()
        .into_group_map_by(outcome)
        .into_values();
    classes
        .max_by_key(|class| {
            (
                class.iter().map(|stretch| stretch.len()).sum::<i64>(),
                class[0],
            )
        })
        .unwrap_or_default()
}

/// A kernel that does the same within `zone`, without the conditions that are decided there or what
/// they leave dead.
///
/// Operands, folds and stores keep their positions, but expressions do not. It may shift fewer
/// accesses, so the positions of argument words must come from the original.
pub(crate) fn specialize(kernel: &Kernel, zone: &Zone) -> Kernel {
    specialize_and_trace(kernel, zone).0
}

/// Also tells where each expression went, if it is still needed.
pub(crate) fn specialize_and_trace(kernel: &Kernel, zone: &Zone) -> (Kernel, Vec<Option<ExprId>>) {
    let mut folder = Folder {
        zone,
        hull: zone.hull(),
        bounds: kernel.bounds(),
        exprs: Vec::new(),
        ids: FxHashMap::default(),
    };
    let mut moved = Vec::with_capacity(kernel.exprs.len());
    for (expr, dtype) in &kernel.exprs {
        moved.push(folder.fold(renumbered(expr, &moved), *dtype));
    }
    let (kernel, kept) = without_dead(&with_exprs(kernel, folder.exprs, &moved));
    (
        kernel,
        moved
            .iter()
            .map(|id| Some(kept[id.index()]).filter(|&id| id != DEAD))
            .collect(),
    )
}

struct Folder<'a> {
    zone: &'a Zone,
    hull: IndexBox,
    bounds: IndexBox,
    exprs: Vec<(Expr, DType)>,
    ids: FxHashMap<Expr, ExprId>,
}

impl Folder<'_> {
    fn fold(&mut self, expr: Expr, dtype: DType) -> ExprId {
        let expr = match expr {
            Expr::Within { dim, range } => self
                .zone
                .decide(dim, range)
                .map_or(expr, |it| Expr::Constant(it.into())),
            Expr::Index(index) => Expr::Index(index.simplified(&self.hull)),
            Expr::Load(access) => self
                .access(access)
                .map_or(Expr::Constant(Scalar::zero(dtype)), Expr::Load),
            Expr::Apply(op, args) => match (self.shortcut(op, &args), self.constants(&args)) {
                (Some(id), _) => return id,
                // A library function folded here would differ in its last bits from the one that
                // runs elsewhere.
                (_, Some(values)) if !op.is_library_call() => Expr::Constant(op.eval(&values)),
                _ => Expr::Apply(op, args),
            },
            Expr::Constant(_) | Expr::Step | Expr::Folded { .. } => expr,
        };
        *self.ids.entry(expr).or_insert_with_key(|expr| {
            self.exprs.push((expr.clone(), dtype));
            ExprId(self.exprs.len() as u32 - 1)
        })
    }

    /// `None` if its guard holds nowhere.
    fn access(&self, mut access: Access) -> Option<Access> {
        let reading = self.hull.intersect(&access.guard);
        access.map = access
            .map
            .iter()
            .map(|index| index.simplified(&reading))
            .collect();
        for (dim, range) in access.guard.iter_mut().enumerate() {
            match self.zone.decide(dim, *range) {
                Some(true) => *range = self.bounds[dim],
                Some(false) => return None,
                None => {}
            }
        }
        Some(access)
    }

    /// The argument that is the result, whatever the others are.
    fn shortcut(&self, op: ScalarOp, args: &[ExprId]) -> Option<ExprId> {
        let truth = |id| {
            self.constant(id)
                .filter(|it| it.dtype() == DType::Bool)
                .map(|it| it.bits() != 0)
        };
        match op {
            ScalarOp::Select if args[1] == args[2] => Some(args[1]),
            ScalarOp::Select => truth(args[0]).map(|holds| args[if holds { 1 } else { 2 }]),
            ScalarOp::And | ScalarOp::Or => {
                let pick = |known: ExprId, other| {
                    Some(if truth(known)? == (op == ScalarOp::Or) {
                        known
                    } else {
                        other
                    })
                };
                pick(args[0], args[1]).or_else(|| pick(args[1], args[0]))
            }
            _ => None,
        }
    }

    fn constant(&self, id: ExprId) -> Option<Scalar> {
        if let Expr::Constant(value) = self.exprs[id.index()].0 {
            Some(value)
        } else {
            None
        }
    }

    fn constants(&self, ids: &[ExprId]) -> Option<Vec<Scalar>> {
        ids.iter().map(|&id| self.constant(id)).collect()
    }
}

fn without_dead(kernel: &Kernel) -> (Kernel, Vec<ExprId>) {
    let folded = kernel
        .folds
        .iter()
        .flat_map(|fold| fold.inputs.iter().copied());
    let mut moved = vec![DEAD; kernel.exprs.len()];
    let mut exprs = Vec::new();
    for id in needed(
        kernel,
        folded.chain(kernel.stores.iter().flat_map(store_inputs)),
    ) {
        moved[id.index()] = ExprId(exprs.len() as u32);
        exprs.push((renumbered(kernel.expr(id), &moved), kernel.dtype(id)));
    }
    (with_exprs(kernel, exprs, &moved), moved)
}

pub(crate) fn renumbered(expr: &Expr, moved: &[ExprId]) -> Expr {
    let mut expr = expr.clone();
    match &mut expr {
        Expr::Apply(_, args) => renumber(args.iter_mut(), moved),
        Expr::Load(access) => renumber(access.shifts.iter_mut().map(|(_, shift)| shift), moved),
        _ => {}
    }
    expr
}

/// `kernel` with other expressions, given where each of its own went.
pub(crate) fn with_exprs(kernel: &Kernel, exprs: Vec<(Expr, DType)>, moved: &[ExprId]) -> Kernel {
    let mut kernel = Kernel {
        exprs,
        product: None,
        ..kernel.clone()
    };
    renumber(
        kernel.folds.iter_mut().flat_map(|fold| &mut fold.inputs),
        moved,
    );
    for store in &mut kernel.stores {
        renumber(
            store
                .access
                .shifts
                .iter_mut()
                .map(|(_, shift)| shift)
                .chain([&mut store.value]),
            moved,
        );
    }
    kernel
}

fn renumber<'a>(ids: impl Iterator<Item = &'a mut ExprId>, moved: &[ExprId]) {
    ids.for_each(|id| *id = moved[id.index()]);
}
