//! Overlays that are better made part by part: sparse updates, and stacks.

use irc_ir::op::Overlay;
use irc_ir::{Affine, Cut, Graph, IndexBox, Interval, NodeId, Op, ValueId};
use itertools::{Itertools, izip};

use super::{END, Grouping, Kind, SPARSE};
use crate::plan::fuse::cost::is_update;

/// How many nodes are searched to see that a part of an update avoids the earlier parts.
const MOST_VISITS: u32 = 256;

impl Grouping<'_> {
    /// Whether to write a few elements over an array that has to be in memory anyway, rather than
    /// copy the rest.
    pub(super) fn is_patch(&self, id: NodeId, overlay: &Overlay) -> bool {
        let base = self.graph.node(id).operands[0];
        let changed: i64 = overlay.boxes[1..].iter().map(IndexBox::volume).sum();
        let stored_anyway = match &self.graph.node(base.node).op {
            Op::Overlay(inner) if self.is_patch(base.node, inner) => true,
            Op::Map(_) | Op::Overlay(_) | Op::Gather(_) => self.graph.uses(base).nth(1).is_some(),
            Op::Constant(_) | Op::Iota { .. } | Op::View(_) => false,
            _ => true,
        };
        is_update(overlay)
            && changed > 0
            && changed <= overlay.boxes[0].volume() / SPARSE
            && stored_anyway
    }

    pub(super) fn place_patches(&mut self, id: NodeId, overlay: &Overlay) {
        let value = id.result(0);
        let operands = &self.graph.node(id).operands;
        let mut first = END;
        for (k, region) in overlay.boxes.iter().enumerate().skip(1).rev() {
            first = self.open(id, self.partition(value), Kind::Cells);
            let map = region
                .iter()
                .enumerate()
                .map(|(dim, range)| Affine::new(dim, 1, -range.lo))
                .collect();
            let part = self.reads.demand(first, operands[k], map, region);
            let base = Some(if k == 1 { operands[0] } else { value });
            self.fusion(first).kind = Kind::Patch {
                value,
                base,
                region: region.clone(),
                part,
            };
        }
        // A later part that still read what an earlier one overwrites would force a copy of the
        // original.
        for (k, &part) in operands.iter().enumerate().skip(2) {
            let region = self.graph.ty(part).bounds();
            let holes = &overlay.boxes[1..k];
            let mut visits = MOST_VISITS;
            if !avoids(self.graph, part, &region, operands[0], holes, &mut visits) {
                self.require(&[part], first);
            }
        }
        self.require(&operands[..1], first);
    }

    /// The components of a field, such as a lattice's populations, share most of their arithmetic.
    /// A kernel over the whole stack would do it again for each.
    pub(super) fn stacked_along(&self, id: NodeId, overlay: &Overlay) -> Option<usize> {
        let slabs = &overlay.boxes;
        let slab = overlay.boxes.first()?;
        let dim = (0..slab.len())
            .filter(|&dim| slab[dim].len() != overlay.shape[dim])
            .exactly_one()
            .ok()?;
        let thickness = slab[dim].len();
        let is_stack = slabs.iter().zip(0..).all(|(place, k)| {
            *place == slab.with(dim, Interval::new(k * thickness, (k + 1) * thickness))
        });
        let fits = thickness * slabs.len() as i64 == overlay.shape[dim]
            && slabs.len() <= self.target.info().most_stores;
        (is_stack && fits && !slab.is_empty() && !self.partition(id.result(0)).0[dim].is_split())
            .then_some(dim)
    }

    pub(super) fn place_stack(&mut self, id: NodeId, overlay: &Overlay, dim: usize) {
        let mut domain = self.partition(id.result(0));
        domain.0[dim] = Cut::whole(overlay.boxes[0][dim].len());
        let group = self.open(id, domain, Kind::Cells);
        let slabs = izip!(&overlay.boxes, &self.graph.node(id).operands)
            .map(|(place, &slab)| (place[dim].lo, self.read_whole(group, slab)));
        let slabs = slabs.collect();
        self.fusion(group).kind = Kind::Stack {
            value: id.result(0),
            dim,
            slabs,
        };
    }
}

/// Whether `region` of `value` is sure to be made without reading `base` in any of the `holes`.
fn avoids(
    graph: &Graph,
    value: ValueId,
    region: &IndexBox,
    base: ValueId,
    holes: &[IndexBox],
    visits: &mut u32,
) -> bool {
    if value == base {
        return holes.iter().all(|hole| hole.intersect(region).is_empty());
    }
    if *visits == 0 {
        return false;
    }
    *visits -= 1;
    let node = graph.node(value.node);
    match &node.op {
        _ if value.node <= base.node => true,
        Op::Constant(_) | Op::Iota { .. } => true,
        Op::Map(_) => node
            .operands
            .iter()
            .all(|&operand| avoids(graph, operand, region, base, holes, visits)),
        Op::View(view) if view.map.iter().all(|index| index.period.is_none()) => {
            let read = view.map.image(region);
            avoids(graph, node.operands[0], &read, base, holes, visits)
        }
        _ => false,
    }
}
