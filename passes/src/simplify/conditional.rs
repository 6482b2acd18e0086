//! An update that is kept only under a condition: `where(c, u.at[k].set(v), u)`, which is also what
//! `vmap` makes of a branch or a `while`.
//!
//! As written it needs the old array beside the new, and passes over both. With the condition moved
//! into the update, it costs what it touches.

use irc_ir::ScalarOp::{Not, Select};
use irc_ir::op::{Overlay, Scatter, Subscript};
use irc_ir::{Affine, Graph, IndexBox, Op, Result, Value, ValueId};
use itertools::izip;

use super::arithmetic::map;
use super::movement::view;
use crate::facts::{is_sparse_update, only_feeds};
use crate::rewrite::{Rewriter, Site, single};

/// The most updates, one upon the other, that a condition is moved into.
const LONGEST_CHAIN: usize = 16;

pub(super) fn select_of_update(rw: &Rewriter, site: Site) -> Result<Option<Vec<Value>>> {
    let (Op::Map(Select), &[condition, then, otherwise]) = (&site.node.op, site.args) else {
        return Ok(None);
    };
    for (position, updated, base) in [(1, then, otherwise), (2, otherwise, then)] {
        let original = site.node.operands[position];
        let Some(chain) = updates_of(rw, site.graph, original, updated, base) else {
            continue;
        };
        if !chain.iter().all(|&update| takes(rw, update, condition)) {
            continue;
        }
        let condition = match position {
            1 => condition,
            _ => map(rw, Not, &[condition])?,
        };
        let mut array = base;
        for &update in chain.iter().rev() {
            let node = rw.def(update);
            let operands = &node.operands[1..];
            let operands = match &node.op {
                Op::Scatter(scatter) => dropped_unless(rw, condition, scatter, operands)?,
                Op::Overlay(overlay) => unchanged_unless(rw, condition, overlay, base, operands)?,
                op => unreachable!("{op:?} is no update"),
            };
            array = rw.op(node.op.clone(), &[&[array], &operands[..]].concat())?;
        }
        return single(Some(array));
    }
    Ok(None)
}

/// The updates that lead from `base` to `value`, last first, if nothing else reads them. `original`
/// is `value` in the old graph, which knows its uses.
fn updates_of(
    rw: &Rewriter,
    graph: &Graph,
    mut original: ValueId,
    mut value: Value,
    base: Value,
) -> Option<Vec<Value>> {
    let mut chain = Vec::new();
    while value != base {
        let node = rw.def(value);
        let is_update = match &node.op {
            Op::Scatter(_) => true,
            Op::Overlay(overlay) => is_sparse_update(overlay),
            _ => false,
        };
        let old = graph.node(original.node);
        let is_private = old.op == node.op && only_feeds(graph, original, 1, |_| true);
        if !is_update || !is_private || chain.len() == LONGEST_CHAIN {
            return None;
        }
        chain.push(value);
        original = old.operands[0];
        value = node.operands[0];
    }
    Some(chain)
}

/// Whether the condition is known for each element that is written before its place is.
fn takes(rw: &Rewriter, update: Value, condition: Value) -> bool {
    let Op::Scatter(scatter) = &rw.def(update).op else {
        return true;
    };
    let is_indexed = |dim: &usize| scatter.subscripts[*dim].takes_index();
    let mut indexed = (0..scatter.subscripts.len()).filter(is_indexed).peekable();
    indexed.peek().is_some() && indexed.all(|dim| !rw.facts(condition).varies_along(dim))
}

/// A scatter's updates and indices, with one index out of range where the condition fails.
fn dropped_unless(
    rw: &Rewriter,
    condition: Value,
    scatter: &Scatter,
    operands: &[Value],
) -> Result<Vec<Value>> {
    let domain = rw.shape(operands[0]);
    let index = |subscript: &Subscript| match *subscript {
        Subscript::Aligned(dim) => Affine::along(dim),
        Subscript::Indexed | Subscript::Window(_) => Affine::fixed(0),
    };
    let place = scatter.subscripts.iter().map(index).collect();
    let holds = view(rw, condition, &domain, place)?;
    let beyond = rw.full(&domain, rw.ty(condition).len().into())?;
    // Constant indices should stay so.
    let moving = (1..operands.len()).find(|&k| rw.splat(operands[k]).is_none());
    let moving = moving.unwrap_or(1);
    let mut operands = operands.to_vec();
    operands[moving] = map(rw, Select, &[holds, operands[moving], beyond])?;
    Ok(operands)
}

/// An overlay's upper parts, each with the elements of `base` where the condition fails.
fn unchanged_unless(
    rw: &Rewriter,
    condition: Value,
    overlay: &Overlay,
    base: Value,
    parts: &[Value],
) -> Result<Vec<Value>> {
    let chosen = |(place, &part): (&IndexBox, &Value)| {
        let slice = |x| {
            let window = izip!(0.., place.start()).map(|(dim, lo)| Affine::new(dim, 1, lo));
            view(rw, x, &place.shape(), window.collect())
        };
        map(rw, Select, &[slice(condition)?, part, slice(base)?])
    };
    izip!(&overlay.boxes[1..], parts).map(chosen).collect()
}
