//! Turns a group into a kernel and its launch, followed by those that combine partial results.

use irc_ir::schedule::{
    Action, ArrayId, Buffering, Expr, ExprId, Kernel, KernelId, Launch, Output, Product, Walk,
};
use irc_ir::{
    Affine, Combiner, Cut, DType, IndexBox, IndexMap, MeshAxis, NodeId, Op, Partition, Scalar,
    ScalarOp, ValueId,
};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use super::BlockBuilder;
use super::formula::Formula;
use super::grouping::{Fusion, GroupId, Kind};
use super::reads::{ReadId, Reads, Recipe, subscripted};
use super::reduction::{Folding, MatrixProduct};

/// A launch under construction.
struct Draft {
    domain: Partition,
    region: IndexBox,
    served: Option<ArrayId>,
    formula: Formula,
    outputs: Vec<Output>,
}

impl Draft {
    fn new(domain: &Partition) -> Self {
        Self {
            domain: domain.clone(),
            region: domain.bounds(),
            served: None,
            formula: Formula::new(domain.bounds()),
            outputs: Vec::new(),
        }
    }

    fn identity(&self) -> IndexMap {
        IndexMap::identity(self.domain.ndim())
    }
}

/// Arrays of one shape whose dimension 0 is still to be folded, and the values that this will give.
struct Partials {
    combiner: Combiner,
    arrays: Vec<ArrayId>,
    values: Vec<ValueId>,
}

impl BlockBuilder<'_> {
    pub(super) fn kernel(&mut self, group: GroupId, fusion: &Fusion, reads: &Reads) {
        if let Some((value, array)) = self.as_reshard(fusion, reads) {
            let moved = self.conform(array, &fusion.domain);
            self.arrays.insert(value, moved);
            return;
        }
        let mut draft = Draft::new(&fusion.domain);
        if let Kind::Serve { read, .. } = fusion.kind {
            let array = self.graph.node(reads[read].value.node).operands[0];
            let served = self.array_as(array, &self.partition(array));
            self.arrays.insert(array, served);
            draft.served = Some(served);
        }
        let exprs = self.evaluate(group, reads, &mut draft.formula);
        for read in &fusion.cells {
            let array = self.store_fresh(
                &mut draft,
                exprs[read],
                self.graph.ty(reads[*read].value).dtype,
                &[],
            );
            self.arrays.insert(reads[*read].value, array);
        }
        match &fusion.kind {
            Kind::Cells => self.launch(draft, Walk::Parallel, None),
            &Kind::Scan { dim, reverse } => self.launch(draft, Walk::Scan { dim, reverse }, None),
            Kind::Reduce(folding) => {
                let by_node = fusion
                    .rows
                    .iter()
                    .map(|&read| (reads[read].value, exprs[&read]))
                    .chunk_by(|(value, _)| value.node);
                let folds = by_node
                    .into_iter()
                    .map(|(node, results)| (self.combiner(node).clone(), results.collect_vec()))
                    .collect();
                self.reduce(draft, folding, folds);
            }
            Kind::Patch {
                value,
                base,
                region,
                part,
            } => {
                let place = draft.identity();
                draft.region = region.clone();
                draft.formula.store(place, exprs[part]);
                self.update(draft, *base, *value, Walk::Parallel);
            }
            Kind::Stack { value, dim, slabs } => {
                for (start, slab) in slabs {
                    let place = draft.identity().with(*dim, Affine::new(*dim, 1, *start));
                    draft.formula.store(place, exprs[slab]).access.operand = 0;
                }
                let array = self.declare(self.graph.ty(*value).dtype, self.partition(*value));
                draft.outputs.push(Output {
                    array,
                    buffer: Buffering::Fresh,
                });
                self.arrays.insert(*value, array);
                self.launch(draft, Walk::Parallel, None);
            }
            Kind::Scatter { node, reads } => self.scatter(
                draft,
                *node,
                &reads.iter().map(|read| exprs[read]).collect_vec(),
            ),
            Kind::Serve { read, axes } => self.serve(draft, reads[*read].value, exprs[read], axes),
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

    /// The expression of each of the group's reads.
    fn evaluate(
        &self,
        group: GroupId,
        reads: &Reads,
        formula: &mut Formula,
    ) -> FxHashMap<ReadId, ExprId> {
        let mut exprs = FxHashMap::<ReadId, ExprId>::default();
        let mut folded = FxHashMap::default();
        for &id in reads
            .of_group(group)
            .iter()
            .sorted_by_key(|&&id| reads[id].value)
        {
            let read = &reads[id];
            let dtype = self.graph.ty(reads[id].value).dtype;
            let all = |ids: &[ReadId]| ids.iter().map(|id| exprs[id]).collect_vec();
            let expr = match &read.recipe {
                Recipe::Folded(inputs) => {
                    let node = read.value.node;
                    folded
                        .entry(node)
                        .or_insert_with(|| formula.fold(all(inputs), self.combiner(node)))
                        [read.value.position()]
                }
                _ if read.guard.is_empty() => formula.constant(Scalar::zero(dtype)),
                Recipe::Load => formula.load(
                    self.arrays[&read.value],
                    dtype,
                    &read.map,
                    Vec::new(),
                    &read.guard,
                ),
                Recipe::Leaf(expr) => formula.push(expr.clone(), dtype),
                Recipe::Index(index) => formula.index(*index, dtype),
                Recipe::Same(other) => exprs[other],
                Recipe::Apply(op, args) => formula.apply(*op, &all(args), dtype),
                Recipe::Layers(layers) => {
                    layers[1..]
                        .iter()
                        .fold(exprs[&layers[0].1], |under, (place, layer)| {
                            let inside = formula.inside(place, &read.guard);
                            formula.apply(ScalarOp::Select, &[inside, exprs[layer], under], dtype)
                        })
                }
                Recipe::Gather { array, .. } if self.graph.ty(*array).is_empty() => {
                    formula.constant(Scalar::zero(dtype))
                }
                Recipe::Gather { array, map, shifts } => {
                    let shifts = shifts
                        .iter()
                        .map(|(dim, shift)| (*dim, exprs[shift]))
                        .collect();
                    formula.load(self.arrays[array], dtype, map, shifts, &read.guard)
                }
            };
            exprs.insert(id, expr);
        }
        exprs
    }

    fn launch(&mut self, draft: Draft, walk: Walk, product: Option<&MatrixProduct>) {
        let Draft {
            domain,
            region,
            served,
            formula,
            outputs,
        } = draft;
        let (mut kernel, inputs) = formula.finish(walk, domain.largest(&self.schedule.mesh));
        kernel.product = product.and_then(|product| locate_product(&kernel, product));
        self.schedule.kernels.push(kernel);
        let kernel = KernelId(self.schedule.kernels.len() - 1);
        self.push(Action::Launch(Launch {
            kernel,
            domain,
            region,
            served,
            overlap: None,
            inputs,
            outputs,
        }));
    }

    /// An array that may hold anything: its launch covers no point. It has at least one dimension.
    pub(super) fn blank(&mut self, dtype: DType, partition: &Partition) -> ArrayId {
        let mut draft = Draft::new(partition);
        draft.region[0].hi = 0;
        let zero = draft.formula.constant(Scalar::zero(dtype));
        let array = self.store_fresh(&mut draft, zero, dtype, &[]);
        self.launch(draft, Walk::Parallel, None);
        array
    }

    /// Stores to a new array over the domain less its `reduced` dimensions.
    fn store_fresh(
        &mut self,
        draft: &mut Draft,
        value: ExprId,
        dtype: DType,
        reduced: &[usize],
    ) -> ArrayId {
        let (cuts, place) = kept(&draft.domain, reduced);
        let array = self.declare(dtype, Partition(cuts));
        draft
            .formula
            .store(place.into_iter().collect(), value)
            .per_row = !reduced.is_empty();
        draft.outputs.push(Output {
            array,
            buffer: Buffering::Fresh,
        });
        array
    }

    /// Likewise, with a leading dimension that has `parts` entries for each device along `axes`.
    fn store_partial(
        &mut self,
        draft: &mut Draft,
        value: ExprId,
        dtype: DType,
        reduced: &[usize],
        axes: &[MeshAxis],
        parts: i64,
    ) -> ArrayId {
        let (mut cuts, mut place) = kept(&draft.domain, reduced);
        cuts.insert(
            0,
            Cut::new(
                &self.schedule.mesh,
                parts * self.schedule.mesh.blocks(axes),
                axes,
            ),
        );
        place.insert(0, Affine::fixed(0));
        let array = self.declare(dtype, Partition(cuts));
        draft
            .formula
            .store(place.into_iter().collect(), value)
            .per_row = !reduced.is_empty();
        draft.outputs.push(Output {
            array,
            buffer: Buffering::Partial,
        });
        array
    }

    /// Launches a kernel whose one store changes `base` into `value`.
    fn update(&mut self, mut draft: Draft, base: ValueId, value: ValueId, walk: Walk) {
        let partition = self.partition(value);
        let buffer = Buffering::Update(self.array_as(base, &partition));
        let array = self.declare(self.graph.ty(value).dtype, partition);
        draft.outputs.push(Output { array, buffer });
        self.arrays.insert(value, array);
        self.launch(draft, walk, None);
    }

    fn scatter(&mut self, mut draft: Draft, id: NodeId, operands: &[ExprId]) {
        let node = self.graph.node(id);
        let Op::Scatter(scatter) = &node.op else {
            unreachable!("grouped as a scatter")
        };
        let (place, shifts) = subscripted(
            &scatter.subscripts,
            &draft.identity(),
            operands[1..].to_vec(),
        );
        let is_batch = |dim| {
            scatter
                .subscripts
                .contains(&irc_ir::op::Subscript::Aligned(dim))
        };
        let dims = (0..draft.domain.ndim())
            .filter(|&dim| !is_batch(dim) && draft.domain.0[dim].extent > 1)
            .collect_vec();
        let store = draft.formula.store(place, operands[0]);
        (store.access.shifts, store.combiner) = (shifts, scatter.combiner.clone());
        let walk = if scatter.unique || dims.is_empty() {
            Walk::Parallel
        } else {
            Walk::Ordered { dims }
        };
        self.update(draft, node.operands[0], id.result(0), walk);
    }

    /// Only an element's owner has other bits than zero for it, so `or` merges the answers exactly.
    fn serve(&mut self, mut draft: Draft, value: ValueId, answer: ExprId, axes: &[MeshAxis]) {
        let dtype = self.graph.ty(value).dtype;
        let bits = if dtype.is_float() {
            dtype.unsigned()
        } else {
            dtype
        };
        let answer = reinterpret(&mut draft.formula, answer, dtype, bits);
        let arrays = vec![self.store_partial(&mut draft, answer, bits, &[], axes, 1)];
        self.launch(draft, Walk::Parallel, None);
        self.combine(vec![Partials {
            combiner: Combiner::simple(ScalarOp::Or, bits),
            arrays,
            values: vec![value],
        }]);
    }

    /// Launches a reduction whose folds give these values.
    fn reduce(
        &mut self,
        mut draft: Draft,
        folding: &Folding,
        folds: Vec<(Combiner, Vec<(ValueId, ExprId)>)>,
    ) {
        let axes = folding.axes(&draft.domain);
        let mut pending = Vec::new();
        for (combiner, results) in folds {
            let mut partials = Partials {
                combiner,
                arrays: Vec::new(),
                values: Vec::new(),
            };
            for ((value, expr), dtype) in izip!(results, partials.combiner.dtypes()) {
                if folding.is_partial(&draft.domain) {
                    partials.arrays.push(self.store_partial(
                        &mut draft,
                        expr,
                        dtype,
                        &folding.dims,
                        &axes,
                        folding.parts,
                    ));
                    partials.values.push(value);
                } else {
                    let wanted = self.graph.ty(value).dtype;
                    let expr = reinterpret(&mut draft.formula, expr, dtype, wanted);
                    let array = self.store_fresh(&mut draft, expr, wanted, &folding.dims);
                    self.arrays.insert(value, array);
                }
            }
            pending.extend((!partials.arrays.is_empty()).then_some(partials));
        }
        self.launch(
            draft,
            Walk::Reduce {
                dims: folding.dims.clone(),
                parts: folding.parts,
            },
            folding.product.as_ref(),
        );
        if !pending.is_empty() {
            self.combine(pending);
        }
    }

    /// Folds each device's own parts first. Then every device fetches the others' results for its
    /// share of the value and folds them in rank order, which is an all-reduce or a reduce-scatter
    /// with the same bits everywhere.
    fn combine(&mut self, pending: Vec<Partials>) {
        let mut domain = self
            .schedule
            .array(pending[0].arrays[0])
            .partition()
            .clone();
        let parts = domain.0[0].clone();
        if parts.is_split() && parts.extent == self.schedule.mesh.blocks(&parts.axes) {
            domain.0 = [
                vec![Cut::whole(parts.extent)],
                self.partition(pending[0].values[0]).0,
            ]
            .concat();
        }
        let mut draft = Draft::new(&domain);
        let place = draft.identity();
        let bounds = domain.bounds();
        let folds = pending.into_iter().map(
            |Partials {
                 combiner,
                 arrays,
                 values,
             }| {
                let load = |(array, dtype)| {
                    draft
                        .formula
                        .load(array, dtype, &place, Vec::new(), &bounds)
                };
                let inputs = izip!(arrays, combiner.dtypes()).map(load).collect();
                let results = izip!(values, draft.formula.fold(inputs, &combiner)).collect();
                (combiner, results)
            },
        );
        let folds = folds.collect();
        let folding = Folding::loops(&self.schedule.mesh, self.schedule.target, &domain, &[0]);
        self.reduce(draft, &folding, folds);
    }
}

/// The cuts of the dimensions that are not reduced, and the index along each.
fn kept(domain: &Partition, reduced: &[usize]) -> (Vec<Cut>, Vec<Affine>) {
    (0..domain.ndim())
        .filter(|dim| !reduced.contains(dim))
        .map(|dim| (domain.0[dim].clone(), Affine::along(dim)))
        .unzip()
}

fn reinterpret(formula: &mut Formula, value: ExprId, from: DType, to: DType) -> ExprId {
    if from == to {
        value
    } else {
        formula.apply(ScalarOp::Bitcast(to), &[value], to)
    }
}

/// Checks that the kernel has come out in the form that a library takes.
fn locate_product(
    kernel: &Kernel,
    &MatrixProduct { m, n, k, .. }: &MatrixProduct,
) -> Option<Product> {
    let Expr::Apply(ScalarOp::Mul, factors) = kernel.expr(kernel.folds[0].inputs[0]) else {
        return None;
    };
    let moves = |id, with, without| matches!(kernel.expr(id), Expr::Load(load) if load.map.uses(with) && !load.map.uses(without));
    (moves(factors[0], m, n) && moves(factors[1], n, m)).then(|| Product {
        left: factors[0],
        right: factors[1],
        m,
        n,
        k,
    })
}
