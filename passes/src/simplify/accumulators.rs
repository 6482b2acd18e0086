//! A loop that adds a few elements to a sum at each step, as `sum + zeros.at[k].set(v)`. That is the
//! gradient of a loop that reads `u[k]`.
//!
//! As written, a step passes over the whole sum. It becomes `sum.at[k].add(v)`. The additions of zero
//! that this spares would only have changed a −0, and a sum that starts at +0 never holds one,
//! unless a subnormal is flushed to it.

use irc_ir::ScalarOp::Add;
use irc_ir::op::Scatter;
use irc_ir::{Combiner, Graph, Module, Node, NodeId, Op, Result, Scalar, Value, ValueId};
use itertools::izip;
use rustc_hash::FxHashMap;

use crate::facts::{SPARSE, splat};
use crate::rewrite::{Rewriter, Signature, Site, apply_rules, rewrite, single};

pub(super) fn add_in_place(module: Module) -> Result<Module> {
    let has_term = |graph: &Graph, node: &Node| {
        node.op == Op::Map(Add) && node.operands.iter().any(|&x| is_sparse_term(graph, x))
    };
    match module.graph.contains(&has_term) {
        true => rewrite(&module, &[&in_loop]),
        false => Ok(module),
    }
}

fn in_loop(rw: &Rewriter, site: Site) -> Result<Option<Vec<Value>>> {
    let op = &site.node.op;
    let Some((signature, body)) = Signature::of(op).zip(op.bodies().pop()) else {
        return Ok(None);
    };
    let members = izip!(
        &site.args[signature.state_operands()],
        &body.params()[signature.state_params()],
        body.results()
    );
    let starts_at_zero = |&(&initial, ..): &(&Value, _, _)| is_zero(rw.splat(initial));
    let has_sparse_term = |&(addition, side): &(NodeId, usize)| {
        is_sparse_term(body, body.node(addition).operands[side])
    };
    let sparse: FxHashMap<_, _> = members
        .filter(starts_at_zero)
        .map(|(_, &before, &after)| additions(body, before, after))
        // Another term might be a product that is fused, and underflows to −0.
        .filter(|chain| chain.iter().all(has_sparse_term))
        .flatten()
        .collect();
    if sparse.is_empty() {
        return Ok(None);
    }
    let in_body = |rw: &Rewriter, site: Site| match sparse.get(&site.id) {
        Some(&side) if std::ptr::eq(site.graph, body) => single(Some(scatter_onto(
            rw,
            site.args[1 - side],
            site.args[side],
        )?)),
        _ => Ok(None),
    };
    let rewritten = Signature::map_bodies(op, |body, _| apply_rules(body, &[&in_body]))?;
    rw.node(rw.rewrite_bodies(&rewritten)?, site.args).map(Some)
}

/// A −0 does not count.
fn is_zero(value: Option<Scalar>) -> bool {
    value.is_some_and(|value| value == Scalar::from_f64(value.dtype(), 0.0))
}

/// The additions that build on `before`, each with the position of its term. There are none unless
/// one of them gives `after`.
fn additions(body: &Graph, before: ValueId, after: ValueId) -> Vec<(NodeId, usize)> {
    let mut sums = vec![before];
    let mut chain = Vec::new();
    for (id, node) in body.nodes().filter(|(_, node)| node.op == Op::Map(Add)) {
        if let Some(side) = node.operands.iter().position(|x| sums.contains(x)) {
            sums.push(id.result(0));
            chain.push((id, 1 - side));
        }
    }
    if !sums.contains(&after) {
        chain.clear();
    }
    chain
}

/// Whether it is zero but for a few elements, each of which one update gives.
fn is_sparse_term(body: &Graph, term: ValueId) -> bool {
    let node = body.node(term.node);
    let Op::Scatter(scatter) = &node.op else {
        return false;
    };
    let updates = body.ty(node.operands[1]).len();
    (scatter.unique || updates == 1)
        && (scatter.combiner.as_ref()).is_none_or(|it| it.as_binary() == Some(Add))
        && is_zero(splat(body, node.operands[0]))
        && updates <= body.ty(term).len() / SPARSE
}

fn scatter_onto(rw: &Rewriter, sum: Value, term: Value) -> Result<Value> {
    let node = rw.def(term);
    let Op::Scatter(scatter) = &node.op else {
        unreachable!("a sparse term is a scatter")
    };
    let adding = Scatter {
        combiner: Some(Combiner::simple(Add, rw.ty(sum).dtype)),
        subscripts: scatter.subscripts.clone(),
        unique: true,
    };
    rw.op(Op::Scatter(adding), &[&[sum], &node.operands[1..]].concat())
}
