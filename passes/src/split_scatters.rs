//! The `split-scatters` pass: a scatter that folds many updates into fewer elements becomes a
//! *histogram* of the updates alone, which is then merged with the array.
//!
//! Histograms do not wait for their arrays, so those of a chain of scatters can share a pass over
//! the updates. `fuse` may cut them into parts, and leaves split updates on their devices. The
//! chain itself stays as it was written: the terms of two scatters are never mixed.

use irc_ir::{Graph, Mesh, Module, Node, Op, Result, Value};
use itertools::{Itertools, izip};

use crate::histogram::Histogram;
use crate::rewrite::Rewriter;
use crate::sharding::{expand, gather_warning};
use crate::{Context, Warning};

pub(crate) fn split_scatters(module: &Module, context: &mut Context) -> Result<Module> {
    warn_of_whole_copies(&module.mesh, &module.graph, context.warnings);
    let choose = |graph: &Graph, node: &Node| {
        let histogram = Histogram::of(&module.mesh, graph, node)?;
        (!histogram.starts_neutral).then_some(histogram)
    };
    expand(module, choose, |rw, args, histogram| {
        split(histogram, rw, args)
    })
}

/// Where each device needs a copy of all of a large array that is split.
fn warn_of_whole_copies(mesh: &Mesh, graph: &Graph, warnings: &mut Vec<Warning>) {
    for (_, node) in graph.nodes() {
        for body in node.op.bodies() {
            warn_of_whole_copies(mesh, body, warnings);
        }
        let histogram = Histogram::of(mesh, graph, node).filter(|it| it.is_distributed);
        if let Some(Histogram {
            scatter,
            sharding: Some(sharding),
            ..
        }) = histogram
        {
            let dims = izip!(sharding.0, scatter.subscripts);
            let indexed = dims.filter(|(_, subscript)| subscript.takes_index());
            let axes = indexed.flat_map(|(axes, _)| axes).collect_vec();
            let remedy = "split a dimension that is not indexed";
            let bytes = node.types[0].bytes();
            warnings.extend(gather_warning(mesh, bytes, &axes, remedy, &node.loc));
        }
    }
}

fn split(histogram: Histogram, rw: &Rewriter, args: &[Value]) -> Result<Vec<Value>> {
    let array = args[0];
    let blank = rw.full(&rw.shape(array), histogram.neutral)?;
    let totals = rw.op(
        Op::Scatter(histogram.scatter),
        &[&[blank], &args[1..]].concat(),
    )?;
    rw.advise(totals, histogram.sharding.as_ref());
    rw.node(Op::Map(histogram.op), &[array, totals])
}
