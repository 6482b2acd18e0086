//! Reductions, scans and scatters. A sum keeps the parts apart; any other fold takes them as a
//! tuple.

use irc_ir::op::{Reduce, Scan, Scatter, Transform};
use irc_ir::{
    ArrayType, Builder, Combiner, DType, Graph, Op, Result, Scalar, ScalarOp, Term, Value,
};
use itertools::Itertools;
use smallvec::smallvec;

use super::{Parts, Splitter, flatten, regroup, split_body};

impl Splitter<'_> {
    pub(super) fn reduce(
        &self,
        reduce: &Reduce,
        args: &[Parts],
        types: &[ArrayType],
    ) -> Result<Vec<Parts>> {
        let with = |combiner| {
            let dims = reduce.dims.clone();
            Op::Reduce(Reduce { dims, combiner })
        };
        match (sum_of_parts(&reduce.combiner), self.products.get(&args[0])) {
            (Some(sum), Some(factors)) => Ok(vec![self.sum_of_products(&with(sum), factors)?]),
            _ => self.fold(&reduce.combiner, with, args, types),
        }
    }

    pub(super) fn scan(
        &self,
        scan: &Scan,
        args: &[Parts],
        types: &[ArrayType],
    ) -> Result<Vec<Parts>> {
        let with = |combiner| Op::Scan(Scan { combiner, ..*scan });
        self.fold(&scan.combiner, with, args, types)
    }

    /// `with` makes the op, given its combiner.
    fn fold(
        &self,
        combiner: &Combiner,
        with: impl Fn(Combiner) -> Op,
        args: &[Parts],
        types: &[ArrayType],
    ) -> Result<Vec<Parts>> {
        if let Some(sum) = sum_of_parts(combiner) {
            return Ok(vec![self.each_part(&with(sum), args)?]);
        }
        let op = with(split_combiner(combiner)?);
        Ok(regroup(self.b.node(op, &flatten(args))?, types))
    }

    pub(super) fn scatter(&self, scatter: &Scatter, args: &[Parts]) -> Result<Parts> {
        let with = |combiner| Scatter {
            combiner,
            ..scatter.clone()
        };
        let sum = scatter.combiner.as_ref().and_then(sum_of_parts);
        let Some(mixing) = scatter.combiner.as_ref().filter(|_| sum.is_none()) else {
            return self.each_part(&Op::Scatter(with(sum)), args);
        };
        let scatter = with(Some(split_combiner(mixing)?));
        let indices = flatten(&args[2..]);
        let parts = self
            .b
            .scatter_tuples(&scatter, &args[0], &args[1], &indices)?;
        Ok(parts.into())
    }

    /// Four sums of real products, each of which a library can take as a matrix product. Those with
    /// a factor that is known to be zero are left out.
    fn sum_of_products(&self, sum: &Op, [z, w]: &[Parts; 2]) -> Result<Parts> {
        let b = self.b;
        let total = |[x, y]: [Value; 2]| b.op(sum.clone(), &[b.mul(x, y)?]);
        let is_void = |factors: [Value; 2]| factors.iter().any(|&x| self.is_zero(x));
        let join = |op, first, second| {
            if is_void(second) {
                total(first)
            } else if is_void(first) {
                let second = total(second)?;
                b.map(op, &[b.number(second, 0.0)?, second])
            } else {
                b.map(op, &[total(first)?, total(second)?])
            }
        };
        let re = join(ScalarOp::Sub, [z[0], w[0]], [z[1], w[1]])?;
        let im = join(ScalarOp::Add, [z[0], w[1]], [z[1], w[0]])?;
        Ok(smallvec![re, im])
    }

    /// Notes that a view of a product is the product of the views of its factors.
    pub(super) fn view_factors(&mut self, view: &Op, of: &Parts, viewed: &Parts) -> Result<()> {
        if let Some([z, w]) = self.products.get(of) {
            let through = |factor| self.each_part(view, std::slice::from_ref(factor));
            let factors = [through(z)?, through(w)?];
            self.products.insert(viewed.clone(), factors);
        }
        Ok(())
    }
}

/// The combiner for either part, if this one is a sum of complex numbers.
fn sum_of_parts(combiner: &Combiner) -> Option<Combiner> {
    let is_sum = combiner.as_simple() == Some(ScalarOp::Add);
    is_sum.then(|| Combiner::simple(ScalarOp::Add, combiner.identity[0].dtype().real()))
}

/// The same function, of tuples in which each complex member has become two.
fn split_combiner(combiner: &Combiner) -> Result<Combiner> {
    let b = Builder::new();
    let tuple = || -> Result<Vec<_>> {
        let member = |dtype: DType| b.param(ArrayType::scalar(dtype));
        combiner.dtypes().map(member).collect()
    };
    let results = b.combine(combiner, &tuple()?, &tuple()?)?;
    let graph = split_body(&b.finish(&results)?)?;
    let parts = |value: &Scalar| {
        [value.real(), value.imag()]
            .into_iter()
            .take(value.dtype().parts())
    };
    as_combiner(&graph, combiner.identity.iter().flat_map(parts).collect())
}

/// `graph` holds only elementwise ops on scalars.
fn as_combiner(graph: &Graph, identity: Vec<Scalar>) -> Result<Combiner> {
    let members = 0..identity.len();
    let left = members.clone().map(Term::Left);
    let mut terms = left.chain(members.map(Term::Right)).collect_vec();
    let params = (0..terms.len()).collect_vec();
    let results = Builder::new().rewrite(graph, &params, |node, operands| {
        terms.push(match &node.op {
            Op::Transform(Transform::StopGradient) => return Ok(operands.to_vec()),
            Op::Constant(array) => Term::Constant(array.get(0)),
            Op::Map(op) => Term::Apply(*op, operands.to_vec()),
            op => unreachable!("no formula holds {op:?}"),
        });
        Ok(vec![terms.len() - 1])
    })?;
    Ok(Combiner {
        identity,
        terms,
        results,
    })
}
