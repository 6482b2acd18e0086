//! Turns a group into a kernel and its launch.

use irc_ir::schedule::{ArrayId, Buffering, ExprId, KernelBuilder, Walk};
use irc_ir::{Combiner, NodeId, Op, Scalar, ScalarOp, SourceLoc, ValueId};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::draft::Draft;
use super::grouping::{Fusion, GroupId, Kind};
use super::partials::FoldResults;
use super::reads::{ReadId, Reads, Recipe, subscripted};
use super::{BlockBuilder, masks};
use crate::histogram::colliding_dims;

impl BlockBuilder<'_> {
    pub(super) fn kernel(&mut self, group: GroupId, fusion: &Fusion, reads: &Reads) {
        if let Some((value, array)) = self.as_reshard(fusion, reads) {
            let moved = self.conform(array, &fusion.domain);
            self.arrays.insert(value, moved);
            return;
        }
        let mut draft = self.draft(&fusion.domain);
        if let Kind::OwnerMasked { read, .. } = fusion.kind {
            let source = self.graph.node(reads[read].value.node).operands[0];
            let array = self.array_as(source, &self.partition(source));
            self.arrays.insert(source, array);
            draft.owner_masked = Some(array);
        }
        let initial = match fusion.kind {
            Kind::Relay { node, shares_ends } => self.begin_relay(&mut draft, node, shares_ends),
            _ => Vec::new(),
        };
        let exprs = self.evaluate(group, reads, &initial, &mut draft);
        for read in &fusion.cells {
            let array = self.store_fresh(&mut draft, exprs[read], &[]);
            self.arrays.insert(reads[*read].value, array);
        }
        match &fusion.kind {
            Kind::Cells => self.launch(draft, Walk::Parallel, None),
            &Kind::Scan { dim, reverse } => {
                for read in &fusion.rows {
                    let array = self.store_fresh(&mut draft, exprs[read], &[dim]);
                    self.arrays.insert(reads[*read].value, array);
                }
                self.launch(draft, Walk::Scan { dim, reverse }, None)
            }
            &Kind::Relay { node, .. } => {
                let state = fusion.rows.iter().map(|&it| (reads[it].value, exprs[&it]));
                self.end_relay(draft, node, state.collect());
            }
            Kind::Reduce(plan) => {
                let results = fusion
                    .rows
                    .iter()
                    .map(|&read| (reads[read].value, exprs[&read]));
                let by_node = results.chunk_by(|(value, _)| value.node);
                let folds = by_node.into_iter().map(|(node, members)| FoldResults {
                    combiner: self.combiner(node).clone(),
                    members: members.collect(),
                });
                self.reduce(draft, plan, folds.collect());
            }
            Kind::Patch {
                value,
                base,
                region,
                part,
            } => {
                draft.region = region.clone();
                if base.is_none() {
                    let blank = self.blank(self.graph.ty(*value).dtype, &fusion.domain);
                    self.arrays.insert(*value, blank);
                }
                let output = self.update(base.unwrap_or(*value), *value);
                draft.store(output, draft.identity(), exprs[part]);
                self.launch(draft, Walk::Parallel, None);
            }
            Kind::Stack { value, slabs } => {
                let array = self.declare(self.graph.ty(*value).dtype, self.partition(*value));
                let stack = draft.output(array, Buffering::Fresh);
                for (place, slab) in slabs {
                    draft.builder.store(stack, place.clone(), exprs[slab]);
                }
                self.arrays.insert(*value, array);
                self.launch(draft, Walk::Parallel, None);
            }
            Kind::Strided(stores) => self.strided(draft, stores, &exprs),
            Kind::Scatter { node, reads } => {
                let operands = reads.iter().map(|read| exprs[read]).collect_vec();
                self.scatter(draft, *node, &operands);
            }
            Kind::Histograms { plan, members } => {
                let operands = |reads: &[ReadId]| reads.iter().map(|read| exprs[read]).collect();
                let nodes = members.iter().map(|(node, reads)| (*node, operands(reads)));
                self.histograms(draft, plan, nodes.collect());
            }
            Kind::OwnerMasked { read, axes } => {
                self.gather_from_owners(draft, reads[*read].value, exprs[read], axes)
            }
        }
    }

    /// The value and its source, if the kernel would only copy an array: an exchange does that
    /// without one.
    fn as_reshard(&self, fusion: &Fusion, reads: &Reads) -> Option<(ValueId, ArrayId)> {
        let (Kind::Cells, &[stored]) = (&fusion.kind, fusion.cells.as_slice()) else {
            return None;
        };
        let Recipe::Same(source) = reads[stored].recipe else {
            return None;
        };
        let is_copy = matches!(reads[source].recipe, Recipe::Load)
            && matches!(self.graph.node(reads[stored].value.node).op, Op::Shard(_));
        is_copy.then(|| (reads[stored].value, self.arrays[&reads[source].value]))
    }

    fn combiner(&self, node: NodeId) -> &Combiner {
        match &self.graph.node(node).op {
            Op::Reduce(reduce) => &reduce.combiner,
            Op::Scan(scan) => &scan.combiner,
            op => unreachable!("{op:?} does not fold"),
        }
    }

    /// Adds the node's fold of `operands`, and returns the expression of each of its results.
    fn fold(
        &self,
        builder: &mut KernelBuilder,
        node: NodeId,
        operands: Vec<ExprId>,
    ) -> Vec<ExprId> {
        let Op::Recurrence(op) = &self.graph.node(node).op else {
            return builder.fold(operands, self.combiner(node));
        };
        let (initial, items) = operands.split_at(op.carries);
        let members = builder.recur(initial.into(), items.into(), &op.step);
        [&members, &members[..op.carries]].concat()
    }

    /// The expression of each of the group's reads. `initial` is the state that a relay has loaded.
    fn evaluate(
        &self,
        group: GroupId,
        reads: &Reads,
        initial: &[ExprId],
        draft: &mut Draft,
    ) -> FxHashMap<ReadId, ExprId> {
        let mut exprs = FxHashMap::<ReadId, ExprId>::default();
        let mut folded = FxHashMap::default();
        let producers_first = reads
            .of_group(group)
            .iter()
            .sorted_by_key(|&&id| reads[id].value);
        let nowhere = SourceLoc::default();
        for &id in producers_first {
            let read = &reads[id];
            let node = read.value.node;
            let dtype = self.graph.ty(read.value).dtype;
            let all = |ids: &[ReadId]| ids.iter().map(|id| exprs[id]).collect_vec();
            let builder = &mut draft.builder;
            // A load belongs to the op that uses it, not to the one that made the array.
            builder.set_loc(match read.recipe {
                Recipe::Load => &nowhere,
                _ => &self.graph.node(node).loc,
            });
            let expr = match &read.recipe {
                Recipe::Folded(inputs) => {
                    let fold = || self.fold(builder, node, [initial, &all(inputs)].concat());
                    folded.entry(node).or_insert_with(fold)[read.value.position()]
                }
                _ if read.guard.is_empty() => builder.constant(Scalar::zero(dtype)),
                Recipe::Load => {
                    let array = self.arrays[&read.value];
                    draft.load(array, dtype, &read.map, Vec::new(), &read.guard)
                }
                Recipe::Leaf(expr) => builder.intern(expr.clone(), dtype),
                Recipe::Index(index) => masks::index(builder, *index, dtype),
                Recipe::Same(other) => exprs[other],
                Recipe::Apply(op, args) => {
                    let args = all(args);
                    masks::range_test(builder, *op, &args)
                        .unwrap_or_else(|| builder.apply(*op, &args, dtype))
                }
                Recipe::Layers(layers) => {
                    let mut top = exprs[&layers[0].1];
                    for (place, layer) in &layers[1..] {
                        let inside = masks::inside(builder, place, &read.guard);
                        top = builder.apply(ScalarOp::Select, &[inside, exprs[layer], top], dtype);
                    }
                    top
                }
                Recipe::Gather { array, .. } if self.graph.ty(*array).is_empty() => {
                    builder.constant(Scalar::zero(dtype))
                }
                Recipe::Gather { array, map, shifts } => {
                    let shifts = shifts.iter().map(|(dim, shift)| (*dim, exprs[shift]));
                    draft.load(
                        self.arrays[array],
                        dtype,
                        map,
                        shifts.collect(),
                        &read.guard,
                    )
                }
            };
            exprs.insert(id, expr);
        }
        exprs
    }

    /// The operands are the updates and the indices.
    fn scatter(&mut self, mut draft: Draft, id: NodeId, operands: &[ExprId]) {
        let node = self.graph.node(id);
        let Op::Scatter(scatter) = &node.op else {
            unreachable!("grouped as a scatter")
        };
        let indices = operands[1..].to_vec();
        let (mut place, mut shifts) = subscripted(&scatter.subscripts, &draft.identity(), indices);
        // A constant index needs no test at run time, unless it decides which device stores.
        let cuts = self.partition(id.result(0)).0;
        shifts.retain(|&(dim, shift)| {
            let known = draft.builder.as_constant(shift).map(|by| by.to_int());
            let room = cuts[dim].extent - place[dim].image(&draft.region).hi;
            let fits = |by: &i128| !cuts[dim].is_split() && (0..=room.into()).contains(by);
            let by = known.filter(fits);
            place[dim].offset += by.unwrap_or(0) as i64;
            by.is_none()
        });
        let output = self.update(node.operands[0], id.result(0));
        let store = draft.store(output, place, operands[0]);
        store.access.shifts = shifts;
        store.combiner = scatter.combiner.clone();

        let dims = colliding_dims(scatter, &draft.domain.shape());
        let walk = if scatter.unique || dims.is_empty() {
            Walk::Parallel
        } else {
            Walk::Ordered { dims, parts: 1 }
        };
        self.launch(draft, walk, None);
    }
}
