//! Derivatives. Each primitive has one rule, its linearisation; reverse mode transposes the
//! linearised graph, which needs rules for the linear primitives alone. A zero tangent or cotangent
//! is `None`, and is never computed with.

mod budget;
mod call;
mod checkpoint;
mod cotangent;
mod flow;
mod folds;
mod linear;
mod linearize;
mod products;
mod scalar;
mod transpose;
mod view;

use std::cell::RefCell;

use irc_ir::{Builder, Graph, Op, Result, Value};
use itertools::{Itertools, chain, izip};

pub(super) use self::budget::Budget;
pub(super) use self::linearize::Mode;
use self::linearize::{Dual, linearize};
use self::transpose::{Argument, Transposer};
use crate::Warning;

/// `args` are the primals, their tangents, then the captures. Gives the body's results, then their
/// tangents.
pub(super) fn jvp(
    b: &Builder,
    mode: Mode,
    body: &Graph,
    primals: usize,
    args: &[Value],
) -> Result<Vec<Value>> {
    let (seeded, captures) = args.split_at(2 * primals);
    let (primals, tangents) = seeded.split_at(primals);
    let varied = izip!(primals, tangents).map(|(&primal, &tangent)| Dual {
        primal,
        tangent: Some(tangent),
    });
    let fixed = captures.iter().copied().map(Dual::fixed);
    let results = linearize(b, mode, body, &chain(varied, fixed).collect_vec())?;
    let values = results.iter().map(|result| Ok(result.primal));
    let tangents = results.iter().map(|result| result.dense(b));
    chain(values, tangents).collect()
}

/// `args` are the primals, the results' cotangents, then the captures. Gives the body's results,
/// then the primals' cotangents.
pub(super) fn vjp(
    b: &Builder,
    mode: Mode,
    body: &Graph,
    primals: usize,
    args: &[Value],
    budget: &Budget,
    warnings: &RefCell<Vec<Warning>>,
) -> Result<Vec<Value>> {
    let (primals, rest) = args.split_at(primals);
    let (cotangents, captures) = rest.split_at(body.results().len());
    let linearized = b.body(&b.types(primals), |tangents| {
        let args = [primals, tangents, captures].concat();
        jvp(b, mode, body, primals.len(), &args)
    })?;
    let args = chain(
        primals.iter().map(|_| Argument::Linear(None)),
        linearized.captures.iter().copied().map(Argument::Known),
    );
    let seeds = chain(
        cotangents.iter().map(|_| None),
        cotangents.iter().copied().map(Some),
    );
    let transposer = Transposer {
        b,
        budget: &budget.shared(loop_count(body)),
        warnings,
    };
    let pulled = transposer.graph(&linearized.graph, &args.collect_vec(), &seeds.collect_vec())?;
    let gradients = izip!(pulled.cotangents, primals)
        .map(|(cotangent, &primal)| or_zeros(b, cotangent, primal));
    let values = pulled.results.into_iter().take(cotangents.len());
    chain(values.map(Ok), gradients).collect()
}

/// How many loops may hold checkpoints at one time.
fn loop_count(graph: &Graph) -> i64 {
    let within = |op: &Op| op.bodies().into_iter().map(loop_count).sum::<i64>();
    graph
        .nodes()
        .map(|(_, node)| i64::from(matches!(node.op, Op::Repeat(_))) + within(&node.op))
        .sum()
}

fn or_zeros(b: &Builder, value: Option<Value>, like: Value) -> Result<Value> {
    value.map_or_else(|| b.zeros(&b.ty(like)), Ok)
}

/// The items whose flags are set.
fn flagged<T>(items: impl IntoIterator<Item = T>, flags: &[bool]) -> impl Iterator<Item = T> {
    izip!(items, flags).filter_map(|(item, &flag)| flag.then_some(item))
}

/// The inverse of [`flagged`]: one item for each flag that is set, and `None` for the others.
fn spread<T>(
    items: impl IntoIterator<Item = T>,
    flags: &[bool],
) -> impl Iterator<Item = Option<T>> {
    let mut items = items.into_iter();
    flags
        .iter()
        .map(move |&flag| if flag { items.next() } else { None })
}
