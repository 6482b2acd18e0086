//! A loop that gathers a few elements of an array that it computes, as in `(u * u)[k]`,
//! `pad(u)[k]` or `u[level][k]`, computes only those.
//!
//! Invariants have left the loop by now, so a table that does not change is still made once.

use irc_ir::ScalarOp::{And, Barrier, Ge, Lt, Select};
use irc_ir::op::{Gather, Overlay, Subscript};
use irc_ir::{Affine, Graph, IndexBox, Module, Node, Op, Result, Scalar, Value, ValueId};
use itertools::{Itertools, izip};
use rustc_hash::FxHashSet;

use super::address::{Address, addresses, behind_view};
use super::regather::Regather;
use crate::facts::{SPARSE, only_feeds};
use crate::rewrite::{Rewriter, Signature, Site, apply_rules, rewrite, single};
use crate::simplify::arithmetic::map;

/// The most nodes that are followed for one gather.
const MOST_VISITS: u32 = 128;

pub(crate) fn recompute_in_loops(module: Module) -> Result<Module> {
    if !module.graph.contains(&is_candidate) {
        return Ok(module);
    }
    let in_loop = |rw: &Rewriter, Site { node, args, .. }: Site| {
        if Signature::of(&node.op).is_none_or(|signature| signature.state == 0) {
            return Ok(None);
        }
        let op = Signature::map_bodies(&node.op, |body, _| apply_rules(body, &[&recompute]))?;
        rw.node(op, args).map(Some)
    };
    rewrite(&module, &[&in_loop])
}

/// Whether the node is a gather from an array that is made for a few gathered elements alone.
fn is_candidate(graph: &Graph, node: &Node) -> bool {
    let (Op::Gather(_), Some(&array)) = (&node.op, node.operands.first()) else {
        return false;
    };
    let gathered = |(user, _)| graph.node(user).types[0].len();
    is_followed(&graph.node(array.node).op)
        && only_feeds(graph, array, usize::MAX, |op| matches!(op, Op::Gather(_)))
        && graph.uses(array).map(gathered).sum::<i64>() <= graph.ty(array).len() / SPARSE
}

fn is_followed(op: &Op) -> bool {
    matches!(
        op,
        Op::Map(_) | Op::View(_) | Op::Overlay(_) | Op::Gather(_)
    )
}

fn recompute(rw: &Rewriter, site: Site) -> Result<Option<Vec<Value>>> {
    let Op::Gather(gather) = &site.node.op else {
        return Ok(None);
    };
    let domain = &gather.shape;
    let array = site.args[0];
    let addresses = addresses(rw, gather, site.args);
    let is_in_range = |(address, &extent): (&Address, _)| address.is_in_range(rw, domain, extent);
    if !is_candidate(site.graph, site.node) || !izip!(&addresses, &rw.shape(array)).all(is_in_range)
    {
        return Ok(None);
    }
    let old = site.node.operands[0];
    let mut sampler = Sampler {
        rw,
        graph: site.graph,
        domain,
        private: private_to(site.graph, old),
        visits: MOST_VISITS,
    };
    let sampled = sampler.sample(old, array, &addresses)?;
    single(sampled.map(|value| rounded(rw, value)).transpose()?)
}

/// A product that was rounded on its way through a gather or a view still is.
fn rounded(rw: &Rewriter, value: Value) -> Result<Value> {
    if rw.ty(value).dtype.is_float() {
        rw.map(Barrier, &[value])
    } else {
        Ok(value)
    }
}

/// `array`, and the values that are made only for it.
fn private_to(graph: &Graph, array: ValueId) -> FxHashSet<ValueId> {
    let mut private = FxHashSet::from_iter([array]);
    let mut unvisited = vec![array];
    while let Some(value) = unvisited.pop() {
        for &operand in &graph.node(value.node).operands {
            let mut users = graph.uses(operand).map(|(user, _)| user.result(0));
            let is_private = is_followed(&graph.node(operand.node).op)
                && !graph.results().contains(&operand)
                && users.all(|user| private.contains(&user));
            if is_private && private.insert(operand) {
                unvisited.push(operand);
            }
        }
    }
    private
}

/// Computes arrays at a gather's addresses. It walks the old graph, which knows the uses, in step
/// with the new one.
struct Sampler<'a> {
    rw: &'a Rewriter<'a>,
    graph: &'a Graph,
    domain: &'a [i64],
    private: FxHashSet<ValueId>,
    visits: u32,
}

impl Sampler<'_> {
    /// `None` if some large array would have to be stored for it after all. Where an address is out
    /// of range, the element may be anything.
    fn sample(&mut self, old: ValueId, new: Value, at: &[Address]) -> Result<Option<Value>> {
        let rw = self.rw;
        let node = rw.def(new);
        let before = self.graph.node(old.node);
        if self.visits == 0 {
            return Ok(None);
        }
        self.visits -= 1;
        if let Some(value) = rw.splat(new) {
            return rw.full(self.domain, value).map(Some);
        }
        let is_small = rw.ty(new).len() <= SPARSE * self.domain.iter().product::<i64>();
        let is_unneeded = self.private.contains(&old) || rw.facts(new).is_free();
        let is_stored = is_small
            || !is_followed(&node.op)
            || self.graph.results().contains(&old)
            || (matches!(node.op, Op::Gather(_)) && !is_unneeded);
        match &node.op {
            &Op::Iota { ref ty, dim } => {
                let indices = at[dim].indices(rw, self.domain)?;
                rw.cast(indices, ty.dtype).map(Some)
            }
            _ if is_stored || before.op != node.op => {
                let plan = Regather::frugal(rw, self.domain, new, at)?;
                plan.map(|plan| plan.build(rw, self.domain)).transpose()
            }
            Op::View(view) => match behind_view(at, &view.map, &rw.shape(node.operands[0])) {
                Some(behind) => {
                    let sampled = self.sample(before.operands[0], node.operands[0], &behind)?;
                    sampled.map(|value| rounded(rw, value)).transpose()
                }
                None => Ok(None),
            },
            Op::Map(op) if is_unneeded => {
                let args = izip!(&before.operands, &node.operands)
                    .map(|(&old, &new)| self.sample(old, new, at))
                    .collect::<Result<Option<Vec<_>>>>()?;
                args.map(|args| map(rw, *op, &args)).transpose()
            }
            Op::Overlay(overlay) if is_unneeded => {
                let parts = izip!(before.operands.clone(), node.operands.clone()).collect_vec();
                self.layers(overlay, &parts, at)
            }
            Op::Gather(gather) => {
                let parts = izip!(before.operands.clone(), node.operands.clone()).collect_vec();
                self.regather(gather, &parts, at)
            }
            _ => Ok(None),
        }
    }

    /// What a gather with these `operands`, old and new, reads for each address.
    fn regather(
        &mut self,
        gather: &Gather,
        operands: &[(ValueId, Value)],
        at: &[Address],
    ) -> Result<Option<Value>> {
        let (rw, domain) = (self.rw, self.domain);
        let mut starts = operands[1..].iter();
        let mut behind = Vec::new();
        for &subscript in &gather.subscripts {
            if let Subscript::Aligned(dim) = subscript {
                behind.push(at[dim]);
                continue;
            }
            let &(old, new) = starts.next().expect("the node has been checked");
            let Some(start) = self.sample(old, new, at)? else {
                return Ok(None);
            };
            let within = subscript
                .dim()
                .map_or(Address::Known(Affine::fixed(0)), |dim| at[dim]);
            behind.push(within.moved_by(rw, domain, start)?);
        }
        let plan = Regather::frugal(rw, domain, operands[0].1, &behind)?;
        plan.map(|plan| plan.build(rw, domain)).transpose()
    }

    /// The last of the `parts`, old and new, whose box holds each address.
    fn layers(
        &mut self,
        overlay: &Overlay,
        parts: &[(ValueId, Value)],
        at: &[Address],
    ) -> Result<Option<Value>> {
        let rw = self.rw;
        let domain = self.domain;
        let bounds = IndexBox::of_shape(&overlay.shape);
        let mut top = None;
        for (place, &(old, new)) in izip!(&overlay.boxes, parts) {
            let mut inner = at.to_vec();
            let mut inside = rw.full(domain, Scalar::from(true))?;
            for dim in (0..at.len()).filter(|&dim| place[dim] != bounds[dim]) {
                let function = at[dim].function();
                if function.period.is_some() {
                    return Ok(None);
                }
                let moved = at[dim].with_function(function.shifted(-place[dim].lo));
                inner[dim] = moved.as_moving(rw, domain)?;
                let indices = at[dim].indices(rw, domain)?;
                for (compare, end) in [(Ge, place[dim].lo), (Lt, place[dim].hi)] {
                    let holds = map(rw, compare, &[indices, rw.full(domain, end.into())?])?;
                    inside = map(rw, And, &[inside, holds])?;
                }
            }
            let Some(layer) = self.sample(old, new, &inner)? else {
                return Ok(None);
            };
            top = Some(map(rw, Select, &[inside, layer, top.unwrap_or(layer)])?);
        }
        Ok(top)
    }
}
