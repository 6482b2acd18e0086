//! Warnings for the places where every device will fetch most of a large array that is split.

use irc_ir::{ArrayType, Graph, Mesh, MeshAxis, Op, SourceLoc};
use itertools::{Itertools, izip};

use super::network::{Edge, Network};
use crate::Warning;

/// Gathering fewer bytes than this is not worth a word.
const LARGE_BYTES: i64 = 1 << 20;

/// Whether the `owners` of an indexed array should each answer what they can, as that moves less
/// than the array would.
pub(crate) fn is_owner_masked(array: &ArrayType, result: &ArrayType, owners: i64) -> bool {
    owners > 1 && result.len().saturating_mul(owners) < array.len()
}

/// Where the edge's reader is not split as what it reads is.
pub(super) fn along_edge(network: &Network, edge: &Edge, mesh: &Mesh) -> Option<Warning> {
    let read = edge.read.as_ref()?;
    let from = network.sharding(edge.from);
    let to = network.sharding(edge.to);
    let targets = edge
        .factors
        .iter()
        .filter(|[dims, _]| dims.iter().any(|dim| read.dims.contains(dim)));
    let kept: Vec<MeshAxis> = targets
        .flat_map(|[_, dims]| dims)
        .flat_map(|&dim| to.0[dim].iter().copied())
        .collect();
    let lost = read
        .dims
        .iter()
        .flat_map(|&dim| &from.0[dim])
        .copied()
        .filter(|axis| !kept.contains(axis));
    let remedy = match edge.route {
        Some(_) => "an FFT needs whole lines, so choose a length with large factors",
        None => "shard the operands alike",
    };
    warning(mesh, read.bytes, &lost.collect_vec(), remedy, &read.loc)
}

/// Where much of an array is read at run-time indices along a split dimension.
pub(super) fn of_tables(graph: &Graph, mesh: &Mesh, warnings: &mut Vec<Warning>) {
    for (_, node) in graph.nodes() {
        node.op
            .bodies()
            .into_iter()
            .for_each(|body| of_tables(body, mesh, warnings));
        let Op::Gather(gather) = &node.op else {
            continue;
        };
        let array = graph.ty(node.operands[0]);
        let sharding = graph
            .sharding(node.operands[0])
            .map_or(&[][..], |sharding| &sharding.0);
        let indexed =
            izip!(sharding, &gather.subscripts).filter(|(_, subscript)| subscript.takes_index());
        let axes = indexed.flat_map(|(axes, _)| axes).copied().collect_vec();
        if !is_owner_masked(array, &node.types[0], mesh.blocks(&axes)) {
            warnings.extend(warning(
                mesh,
                array.bytes(),
                &axes,
                "split a dimension that is not indexed",
                &node.loc,
            ));
        }
    }
}

fn warning(
    mesh: &Mesh,
    bytes: i64,
    axes: &[MeshAxis],
    remedy: &str,
    loc: &SourceLoc,
) -> Option<Warning> {
    (bytes >= LARGE_BYTES && mesh.blocks(axes) > 1).then(|| {
        let axes = axes
            .iter()
            .filter(|&&axis| mesh.size(axis) > 1)
            .map(|&axis| mesh.name(axis))
            .join(" and ");
        let message = format!(
            "this gathers {} MiB of an array that is split over {axes}; {remedy}, \
             or say with `shard` that it is meant",
            bytes >> 20
        );
        Warning {
            message,
            loc: loc.clone(),
        }
    })
}
