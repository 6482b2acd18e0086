//! What a kernel means, one point at a time.

use std::convert::Infallible;

use irc_ir::schedule::{Access, Expr, ExprId, Store, Walk};
use irc_ir::{Combiner, IndexBox, Interval, Scalar};
use itertools::{Itertools, izip};

use super::{Case, Memory};

pub const STEP: i64 = 3;

/// The operands after a run over `region`.
pub fn run(case: &Case, region: &IndexBox, memory: &Memory) -> Memory {
    let kernel = &case.kernel;
    let (dims, reverse) = match &kernel.walk {
        Walk::Reduce { dims, .. } => (dims.clone(), false),
        Walk::Scan { dim, reverse } => (vec![*dim], *reverse),
        Walk::Pipeline(_) => unreachable!("a CPU is given no pipelines"),
        Walk::Parallel | Walk::Ordered { .. } => (vec![], false),
    };
    let mut oracle = Oracle {
        case,
        memory: memory.clone(),
        folded: Vec::new(),
    };
    for first in dims
        .iter()
        .fold(region.clone(), |rows, &dim| {
            rows.with(dim, Interval::new(0, 1))
        })
        .points()
    {
        let row = dims
            .iter()
            .fold(IndexBox::at(&first, &vec![1; first.len()]), |row, &dim| {
                row.with(dim, region[dim])
            });
        let mut points = row.points().collect_vec();
        if reverse {
            points.reverse();
        }
        let is_scan = matches!(kernel.walk, Walk::Scan { .. });
        oracle.folded = kernel
            .folds
            .iter()
            .map(|fold| fold.combiner.identity.clone())
            .collect();
        for fold in (0..kernel.folds.len()).filter(|_| !is_scan) {
            points.iter().for_each(|point| oracle.fold(fold, point));
        }
        for point in &points {
            if is_scan {
                oracle.fold(0, point);
            }
            oracle.store(point, false);
        }
        oracle.store(&first, true);
    }
    oracle.memory
}

struct Oracle<'a> {
    case: &'a Case,
    memory: Memory,
    folded: Vec<Vec<Scalar>>,
}

impl Oracle<'_> {
    fn values(&self, point: &[i64]) -> Vec<Scalar> {
        let mut values: Vec<Scalar> = Vec::new();
        for (expr, dtype) in &self.case.kernel.exprs {
            values.push(match expr {
                Expr::Constant(value) => *value,
                Expr::Step => STEP.into(),
                Expr::Index(index) => index.apply(point).into(),
                Expr::Within { dim, range } => range.contains(point[*dim]).into(),
                Expr::Load(access) => self
                    .place(access, point, &values)
                    .map_or(Scalar::zero(*dtype), |at| self.memory[access.operand][at]),
                Expr::Apply(op, args) => op.eval(&pick(&values, args)),
                Expr::Neighbour { .. } => unreachable!("a CPU is given no pipelines"),
                Expr::Folded { fold, member } => self.folded[*fold][*member],
            });
        }
        values
    }

    /// `None` outside the guard, or what the operand holds.
    fn place(&self, access: &Access, point: &[i64], values: &[Scalar]) -> Option<usize> {
        let layout = &self.case.kernel.operands[access.operand];
        let held = &self.case.held[access.operand];
        let mut index = access.map.apply(point);
        for &(dim, shift) in &access.shifts {
            index[dim] = index[dim].wrapping_add(values[shift.index()].bits() as i64);
        }
        let is_guarded = izip!(access.guard.iter(), point).all(|(range, &i)| range.contains(i));
        (is_guarded && held.contains(&index))
            .then(|| (layout.origin(held) + layout.offset(&index)) as usize / layout.dtype.size())
    }

    fn fold(&mut self, position: usize, point: &[i64]) {
        let fold = &self.case.kernel.folds[position];
        self.folded[position] = combine(
            &fold.combiner,
            &self.folded[position],
            &pick(&self.values(point), &fold.inputs),
        );
    }

    fn store(&mut self, point: &[i64], per_row: bool) {
        let mut stores = self
            .case
            .kernel
            .stores
            .iter()
            .filter(|store| store.per_row == per_row)
            .peekable();
        let Some(values) = stores.peek().map(|_| self.values(point)) else {
            return;
        };
        for Store {
            access,
            value,
            combiner,
            ..
        } in stores
        {
            let Some(at) = self.place(access, point, &values) else {
                continue;
            };
            let element = &mut self.memory[access.operand][at];
            let value = values[value.index()];
            *element = combiner.as_ref().map_or(value, |combiner| {
                combine(combiner, &[*element], &[value])[0]
            });
        }
    }
}

fn pick(values: &[Scalar], ids: &[ExprId]) -> Vec<Scalar> {
    ids.iter().map(|id| values[id.index()]).collect()
}

fn combine(combiner: &Combiner, left: &[Scalar], right: &[Scalar]) -> Vec<Scalar> {
    let Ok(results) = combiner.run(left, right, Ok::<_, Infallible>, |op, args| {
        Ok(op.eval(args))
    });
    results
}
