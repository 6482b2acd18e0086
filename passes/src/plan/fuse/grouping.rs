//! Decides which values are kept in memory, and which kernel makes each.
//!
//! It walks the graph backwards, so that at each node it knows every kernel that reads it, and where. The node is then
//! either computed again by each reader, or stored by the latest kernel that can, or by a new one.

use irc_ir::op::{Gather, Overlay, Reduce, Subscript};
use irc_ir::schedule::{Expr, Target};
use irc_ir::{
    Affine, Cut, Graph, IndexBox, IndexMap, Interval, Mesh, MeshAxis, NodeId, Op, Partition, SourceLoc, ValueId,
};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::cost::{Budget, Costs, is_update};
use super::history::overwrites;
use super::reads::{ReadId, Reads, Recipe};
use super::reduction::{self, Folding};
use super::{fixed_count, partition_of};
use crate::sharding::is_served;

/// An update is made in place if it changes at most one element in this many.
const SPARSE_UPDATE: i64 = 8;

/// How far back a value looks for a kernel to share.
const SHARING_REACH: usize = 16;

/// How many nodes are searched to see that a part of an update avoids the earlier parts.
const MOST_VISITS: u32 = 256;

/// Groups are numbered from the end of the block: a greater one runs earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct GroupId(pub usize);

/// What the block returns is needed by this.
const END: GroupId = GroupId(0);

pub(super) enum Group {
    End,
    /// A dense constant, a reshape or control flow: not a kernel.
    Node(NodeId),
    Kernel(Fusion),
}

pub(super) struct Fusion {
    pub domain: Partition,
    pub kind: Kind,
    /// Values of the domain's shape that it stores.
    pub cells: Vec<ReadId>,
    /// Results of its reductions that it stores.
    pub rows: Vec<ReadId>,
    pub loc: SourceLoc,
}

pub(super) enum Kind {
    Cells,
    Reduce(Folding),
    Scan {
        dim: usize,
        reverse: bool,
    },
    /// Makes `value` by writing `part` over a region of `base`.
    Patch {
        value: ValueId,
        base: ValueId,
        region: IndexBox,
        part: ReadId,
    },
    /// Makes `value`, a few equal slabs along `dim`, by storing a point of each at once.
    Stack {
        value: ValueId,
        dim: usize,
        slabs: Vec<(i64, ReadId)>,
    },
    /// The reads are the updates and the indices.
    Scatter {
        node: NodeId,
        reads: Vec<ReadId>,
    },
    /// A gather along dimensions split by `axes`: each device reads what it owns, and the results are merged.
    Serve {
        read: ReadId,
        axes: Vec<MeshAxis>,
    },
}

pub(super) struct Grouping<'a> {
    graph: &'a Graph,
    mesh: &'a Mesh,
    target: Target,
    /// The parameter that is the enclosing loop's step number.
    step: Option<ValueId>,
    costs: Costs,
    /// The earliest group that needs each value in memory, whatever it costs.
    in_memory: FxHashMap<ValueId, GroupId>,
    pub groups: Vec<Group>,
    pub reads: Reads,
}

impl<'a> Grouping<'a> {
    pub fn of(graph: &'a Graph, mesh: &'a Mesh, target: Target, step: Option<ValueId>) -> Self {
        let costs = Costs::estimate(graph, Budget::of(target));
        let (in_memory, groups, reads) = (FxHashMap::default(), vec![Group::End], Reads::default());
        let mut grouping = Self { graph, mesh, target, step, costs, in_memory, groups, reads };
        grouping.require(graph.results(), END);
        for (id, _) in graph.nodes().rev() {
            if grouping.earliest_need(id).is_some() {
                grouping.place(id);
            }
        }
        grouping
    }

    fn place(&mut self, id: NodeId) {
        let (node, value) = (self.graph.node(id), id.result(0));
        match &node.op {
            Op::Param(_) if self.step != Some(value) => {}
            Op::Constant(array) if array.splat().is_none() => self.place_alone(id, &[]),
            Op::Repeat(_) if fixed_count(self.graph, node).is_some() => {
                let read = (1..node.operands.len()).filter(|&k| !overwrites(self.graph, node, k));
                self.place_alone(id, &read.map(|k| node.operands[k]).collect_vec());
            }
            Op::Reshape(_) | Op::Repeat(_) | Op::While(_) | Op::If(_) => self.place_alone(id, &node.operands),
            Op::Reduce(reduce) => self.place_reduction(id, reduce),
            Op::Scan(scan) => {
                let mut domain = self.partition(node.operands[0]);
                domain.0[scan.dim] = Cut::whole(domain.0[scan.dim].extent);
                let group = self.open(id, domain, Kind::Scan { dim: scan.dim, reverse: scan.reverse });
                self.fusion(group).cells = self.fold_in(group, id, IndexMap::identity(node.types[0].ndim()));
            }
            Op::Scatter(scatter) => {
                let shape = &self.graph.ty(node.operands[1]).shape;
                let domain = aligned_with(&self.partition(value), &scatter.subscripts, Partition::whole(shape));
                let group = self.open(id, domain, Kind::Cells);
                let reads = node.operands[1..].iter().map(|&operand| self.read_whole(group, operand)).collect();
                self.fusion(group).kind = Kind::Scatter { node: id, reads };
                self.require(&node.operands[..1], group);
            }
            Op::Gather(gather) if self.is_served(id, gather) => self.place_served(id, gather),
            Op::Param(_)
            | Op::Constant(_)
            | Op::Iota { .. }
            | Op::Map(_)
            | Op::View(_)
            | Op::Overlay(_)
            | Op::Gather(_)
            | Op::Shard(_) => self.place_fusible(id),
            Op::Transform(_) => unreachable!("the transform pass has run"),
        }
    }

    fn partition(&self, value: ValueId) -> Partition {
        partition_of(self.graph, self.mesh, value)
    }

    fn require(&mut self, values: &[ValueId], group: GroupId) {
        for &value in values {
            self.in_memory.entry(value).and_modify(|earliest| *earliest = group.max(*earliest)).or_insert(group);
        }
    }

    fn reads_of(&self, id: NodeId) -> Vec<ReadId> {
        self.graph.values(id).flat_map(|value| self.reads.of_value(value)).copied().collect()
    }

    /// The first group to run that needs a result of the node; `None` if it is dead.
    fn earliest_need(&self, id: NodeId) -> Option<GroupId> {
        let readers = self.reads_of(id).into_iter().map(|read| self.reads[read].group);
        self.graph.values(id).filter_map(|value| self.in_memory.get(&value).copied()).chain(readers).max()
    }

    fn kernel(&self, group: GroupId) -> Option<&Fusion> {
        if let Group::Kernel(fusion) = &self.groups[group.0] { Some(fusion) } else { None }
    }

    fn fusion(&mut self, group: GroupId) -> &mut Fusion {
        let Group::Kernel(fusion) = &mut self.groups[group.0] else { unreachable!("only kernels read and store") };
        fusion
    }

    /// A new kernel that runs before all groups so far.
    fn open(&mut self, id: NodeId, domain: Partition, kind: Kind) -> GroupId {
        let loc = self.graph.node(id).loc.clone();
        self.groups.push(Group::Kernel(Fusion { domain, kind, cells: Vec::new(), rows: Vec::new(), loc }));
        GroupId(self.groups.len() - 1)
    }

    fn place_alone(&mut self, id: NodeId, operands: &[ValueId]) {
        self.groups.push(Group::Node(id));
        self.require(operands, GroupId(self.groups.len() - 1));
    }

    fn read_whole(&mut self, group: GroupId, value: ValueId) -> ReadId {
        let bounds = self.graph.ty(value).bounds();
        self.reads.demand(group, value, IndexMap::identity(bounds.len()), &bounds)
    }

    fn has_room(&self, group: GroupId) -> bool {
        self.reads.of_group(group).len() < Budget::of(self.target).expressions
    }

    /// The earliest group that needs the node, if it could make it as well: it works on `domain`, and reads the node
    /// only at `map`.
    fn sole_reader(&self, id: NodeId, domain: &Partition, map: &IndexMap) -> Option<GroupId> {
        let group = self.earliest_need(id)?;
        let same = |a: &IndexMap| {
            izip!(a.iter(), map.iter())
                .all(|(a, b)| a == b || (*a == Affine::fixed(0) && b.dim.is_some_and(|dim| domain.0[dim].extent == 1)))
        };
        let fits = self.kernel(group)?.domain == *domain
            && self.has_room(group)
            && self.graph.values(id).all(|value| self.in_memory.get(&value) != Some(&group))
            && self.reads_of(id).iter().all(|&read| self.reads[read].group != group || same(&self.reads[read].map));
        fits.then_some(group)
    }

    /// The latest kernel on `domain` that runs before all that need the node, and that `suits`.
    fn sibling(&self, id: NodeId, domain: &Partition, suits: impl Fn(&Kind) -> bool) -> Option<GroupId> {
        let earlier = (self.earliest_need(id)?.0 + 1..self.groups.len()).map(GroupId).take(SHARING_REACH);
        let mut kernels = earlier.map_while(|group| Some((group, self.kernel(group)?)));
        let roomy = |group, fusion: &Fusion| {
            self.has_room(group) && fusion.cells.len() + fusion.rows.len() < Budget::of(self.target).stores
        };
        kernels
            .find(|&(group, fusion)| fusion.domain == *domain && suits(&fusion.kind) && roomy(group, fusion))
            .map(|(group, _)| group)
    }

    fn expand(&mut self, read: ReadId) {
        if self.step == Some(self.reads[read].value) {
            return self.reads.set_recipe(read, Recipe::Leaf(Expr::Step));
        }
        self.reads.expand(self.graph, read);
        if let Recipe::Gather { array, .. } = self.reads[read].recipe {
            self.require(&[array], self.reads[read].group);
        }
    }

    /// Whether this reader may compute the value itself.
    fn may_inline(&self, id: NodeId, read: ReadId) -> bool {
        let (node, read_at) = (self.graph.node(id), &self.reads[read]);
        let Some(fusion) = self.kernel(read_at.group) else { return false };
        if let Kind::Reduce(Folding { product: Some(product), .. }) = &fusion.kind {
            return product.fused.contains(&id);
        }
        // Fetching one result beats fetching all that it is made from, unless that means storing far more than is read.
        let own = self.partition(read_at.value);
        let is_remote = read_at.guard.volume() > node.types[0].len() / SPARSE_UPDATE
            && izip!(&own.0, read_at.map.iter()).any(|(cut, index)| {
                cut.is_split() && index.dim.is_some_and(|dim| fusion.domain.0[dim].axes != cut.axes)
            });
        let is_trivial = self.costs.is_free(id) || matches!(node.op, Op::View(_) | Op::Param(_));
        (matches!(node.op, Op::Param(_)) || self.reads.can_expand(self.graph, read))
            && (is_trivial
                || (self.has_room(read_at.group) && !(is_remote && matches!(node.op, Op::Map(_) | Op::Shard(_)))))
    }

    fn place_fusible(&mut self, id: NodeId) {
        let (node, value, reads) = (self.graph.node(id), id.result(0), self.reads_of(id));
        let inlinable = reads.iter().copied().filter(|&read| self.may_inline(id, read)).collect_vec();
        let places = reads.iter().map(|&read| (&self.reads[read].map, &self.reads[read].guard));
        let kept = self.in_memory.contains_key(&value)
            || inlinable.len() < reads.len()
            || (!self.costs.only_moves(node) && self.costs.worth_keeping(id, node.types[0].len(), places));
        if !kept || self.costs.is_free(id) {
            inlinable.into_iter().for_each(|read| self.expand(read));
        }
        match &node.op {
            _ if !kept => {}
            Op::Overlay(overlay) if self.is_patch(id, overlay) => self.place_patches(id, overlay),
            Op::Overlay(overlay) if let Some(dim) = self.stacked_along(id, overlay) => {
                self.place_stack(id, overlay, dim)
            }
            _ => self.place_stored(id),
        }
    }

    /// The components of a field, such as a lattice's populations, share most of their arithmetic. A kernel over the
    /// whole stack would do it again for each.
    fn stacked_along(&self, id: NodeId, overlay: &Overlay) -> Option<usize> {
        let (slabs, slab) = (&overlay.boxes, overlay.boxes.first()?);
        let dim = (0..slab.len()).filter(|&dim| slab[dim].len() != overlay.shape[dim]).exactly_one().ok()?;
        let thickness = slab[dim].len();
        let is_stack = slabs
            .iter()
            .zip(0..)
            .all(|(place, k)| *place == slab.with(dim, Interval::new(k * thickness, (k + 1) * thickness)));
        let fits =
            thickness * slabs.len() as i64 == overlay.shape[dim] && slabs.len() <= Budget::of(self.target).stores;
        (is_stack && fits && !slab.is_empty() && !self.partition(id.result(0)).0[dim].is_split()).then_some(dim)
    }

    fn place_stack(&mut self, id: NodeId, overlay: &Overlay, dim: usize) {
        let mut domain = self.partition(id.result(0));
        domain.0[dim] = Cut::whole(overlay.boxes[0][dim].len());
        let group = self.open(id, domain, Kind::Cells);
        let slabs = izip!(&overlay.boxes, &self.graph.node(id).operands)
            .map(|(place, &slab)| (place[dim].lo, self.read_whole(group, slab)));
        let slabs = slabs.collect();
        self.fusion(group).kind = Kind::Stack { value: id.result(0), dim, slabs };
    }

    fn place_stored(&mut self, id: NodeId) {
        let (value, domain) = (id.result(0), self.partition(id.result(0)));
        let takes_cells = |kind: &Kind| matches!(kind, Kind::Cells | Kind::Reduce(Folding { product: None, .. }));
        let reader = self.sole_reader(id, &domain, &IndexMap::identity(domain.ndim()));
        let group = reader
            .filter(|&group| self.kernel(group).is_some_and(|fusion| takes_cells(&fusion.kind)))
            .or_else(|| self.sibling(id, &domain, |kind| matches!(kind, Kind::Cells)))
            .unwrap_or_else(|| self.open(id, domain, Kind::Cells));
        let whole = self.read_whole(group, value);
        self.fusion(group).cells.push(whole);
        for read in self.reads_of(id) {
            if self.reads[read].group == group {
                self.expand(read);
            }
        }
    }

    /// Whether to write a few elements over an array that has to be in memory anyway, rather than copy the rest.
    fn is_patch(&self, id: NodeId, overlay: &Overlay) -> bool {
        let base = self.graph.node(id).operands[0];
        let changed: i64 = overlay.boxes[1..].iter().map(IndexBox::volume).sum();
        let stored_anyway = match &self.graph.node(base.node).op {
            Op::Overlay(inner) if self.is_patch(base.node, inner) => true,
            Op::Map(_) | Op::Overlay(_) | Op::Gather(_) => self.graph.uses(base).nth(1).is_some(),
            Op::Constant(_) | Op::Iota { .. } | Op::View(_) => false,
            _ => true,
        };
        is_update(overlay) && changed > 0 && changed <= overlay.boxes[0].volume() / SPARSE_UPDATE && stored_anyway
    }

    fn place_patches(&mut self, id: NodeId, overlay: &Overlay) {
        let (value, operands) = (id.result(0), &self.graph.node(id).operands);
        let mut first = END;
        for (k, region) in overlay.boxes.iter().enumerate().skip(1).rev() {
            first = self.open(id, self.partition(value), Kind::Cells);
            let map = region.iter().enumerate().map(|(dim, range)| Affine::new(dim, 1, -range.lo)).collect();
            let part = self.reads.demand(first, operands[k], map, region);
            let base = if k == 1 { operands[0] } else { value };
            self.fusion(first).kind = Kind::Patch { value, base, region: region.clone(), part };
        }
        // A later part that still read what an earlier one overwrites would force a copy of the original.
        for (k, &part) in operands.iter().enumerate().skip(2) {
            if !avoids(self.graph, part, &self.graph.ty(part).bounds(), operands[0], &overlay.boxes[1..k], &mut {
                MOST_VISITS
            }) {
                self.require(&[part], first);
            }
        }
        self.require(&operands[..1], first);
    }

    /// Makes `group` fold the node's operands, and returns the reads of the results at `map`.
    fn fold_in(&mut self, group: GroupId, id: NodeId, map: IndexMap) -> Vec<ReadId> {
        let inputs = self.graph.node(id).operands.iter().map(|&operand| self.read_whole(group, operand)).collect_vec();
        let bounds = self.fusion(group).domain.bounds();
        let results =
            self.graph.values(id).map(|value| self.reads.demand(group, value, map.clone(), &bounds)).collect();
        for read in self.reads_of(id) {
            if self.reads[read].group == group {
                self.reads.set_recipe(read, Recipe::Folded(inputs.clone()));
            }
        }
        results
    }

    fn place_reduction(&mut self, id: NodeId, reduce: &Reduce) {
        let domain = self.partition(self.graph.node(id).operands[0]);
        let kept: IndexMap = reduce.kept(domain.ndim()).map(Affine::along).collect();
        let folding = reduction::plan(self.graph, self.mesh, self.target, id, reduce, &domain);
        let is_same = |kind: &Kind| matches!(kind, Kind::Reduce(other) if *other == folding);
        let reader = self.sole_reader(id, &domain, &kept).filter(|&group| {
            folding.sweeps_rows(&domain)
                && self.kernel(group).is_some_and(|fusion| matches!(fusion.kind, Kind::Cells) || is_same(&fusion.kind))
        });
        let group =
            reader.or_else(|| self.sibling(id, &domain, is_same)).unwrap_or_else(|| self.open(id, domain, Kind::Cells));
        let is_needed_later = |value: &ValueId| {
            self.in_memory.contains_key(value)
                || self.reads.of_value(*value).iter().any(|&read| self.reads[read].group != group)
        };
        let stored = self.graph.values(id).any(|value| is_needed_later(&value));
        let results = self.fold_in(group, id, kept);
        self.fusion(group).kind = Kind::Reduce(folding);
        if stored {
            self.fusion(group).rows.extend(results);
        }
    }

    /// The mesh axes that split the dimensions of the gather's array that are indexed at run time.
    fn indexed_axes(&self, id: NodeId, gather: &Gather) -> Vec<MeshAxis> {
        let cuts = self.partition(self.graph.node(id).operands[0]).0;
        izip!(cuts, &gather.subscripts)
            .filter(|(_, subscript)| subscript.takes_index())
            .flat_map(|(cut, _)| cut.axes)
            .collect()
    }

    /// Whether merging every owner's answers moves less than gathering the array.
    fn is_served(&self, id: NodeId, gather: &Gather) -> bool {
        let (node, owners) = (self.graph.node(id), self.mesh.blocks(&self.indexed_axes(id, gather)));
        is_served(self.graph.ty(node.operands[0]), &node.types[0], owners)
    }

    fn place_served(&mut self, id: NodeId, gather: &Gather) {
        let array = self.partition(self.graph.node(id).operands[0]);
        let domain = aligned_with(&array, &gather.subscripts, Partition::whole(&gather.shape));
        let group = self.open(id, domain, Kind::Cells);
        let read = self.read_whole(group, id.result(0));
        self.expand(read);
        self.fusion(group).kind = Kind::Serve { read, axes: self.indexed_axes(id, gather) };
    }
}

/// `domain` with its batch dimensions cut as the indexed array's are.
fn aligned_with(array: &Partition, subscripts: &[Subscript], mut domain: Partition) -> Partition {
    for (cut, subscript) in izip!(&array.0, subscripts) {
        if let Subscript::Aligned(dim) = *subscript {
            domain.0[dim] = cut.clone();
        }
    }
    domain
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
    let (node, Some(left)) = (graph.node(value.node), visits.checked_sub(1)) else { return false };
    *visits = left;
    match &node.op {
        _ if value.node <= base.node => true,
        Op::Constant(_) | Op::Iota { .. } => true,
        Op::Map(_) => node.operands.iter().all(|&operand| avoids(graph, operand, region, base, holes, visits)),
        Op::View(view) if view.map.iter().all(|index| index.period.is_none()) => {
            avoids(graph, node.operands[0], &view.map.image(region), base, holes, visits)
        }
        _ => false,
    }
}
