//! Launches that make [histograms](crate::split_scatters) in parts: one or more on each device that
//! has some of the updates. Each part scatters into its own copy of the array, and the copies are
//! folded as the partial results of a reduction are.
//!
//! The parts depend on shapes and the mesh, never on the number of threads, so the bits repeat.

use irc_ir::op::{Scatter, Subscript};
use irc_ir::schedule::{ArrayId, Buffering, Expr, ExprId, Output, Target, Walk};
use irc_ir::{
    Affine, Combiner, Cut, DType, Mesh, MeshAxis, NodeId, Op, Partition, Scalar, ScalarOp,
};
use itertools::{Itertools, chain, izip};

use super::BlockBuilder;
use super::draft::Draft;
use super::partials::Partials;
use super::reads::subscripted;
use crate::histogram::{Histogram, colliding_dims, is_dense};

/// A part should have this many updates for each element that it fills and that is then folded…
const UPDATES_AN_ELEMENT: i64 = 8;
/// …and this many in all.
const SHORTEST_PART: i64 = 1 << 14;

/// A part that would have fewer elements than this takes several copies, its *ways*, and updates
/// them in turn. Threads then share few cache lines, and an update seldom waits for the last.
const SMALLEST_PART: i64 = 512;
const MOST_WAYS: i64 = 64;

/// How the updates of a histogram are cut. Those with the same plan can share a kernel.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct HistogramPlan {
    /// Which device takes which updates.
    pub domain: Partition,
    /// The dimensions of the updates along which two may meet in one element.
    dims: Vec<usize>,
    /// On each device.
    pub parts: i64,
}

impl HistogramPlan {
    /// `None` if it is best made in one part in all. `array` is the length of the array.
    pub fn new(
        mesh: &Mesh,
        target: Target,
        scatter: &Scatter,
        domain: Partition,
        array: i64,
    ) -> Option<Self> {
        let dims = colliding_dims(scatter, &domain.shape());
        let mut updates = domain.shape();
        for &dim in &dims {
            updates[dim] = domain.0[dim].longest(mesh);
        }
        let count: i64 = updates.iter().product();
        let longest = dims.iter().map(|&dim| updates[dim]).max()?;
        let parts = (count / array / UPDATES_AN_ELEMENT)
            .max(2)
            .min(count / SHORTEST_PART)
            .min(longest)
            .min(target.info().most_scatter_parts);
        let parts = match is_dense(count, array) {
            // A power of two goes round most numbers of threads evenly.
            true => 1 << parts.ilog2(),
            false => 1,
        };
        let plan = Self {
            domain,
            dims,
            parts,
        };
        (parts > 1 || !plan.axes().is_empty()).then_some(plan)
    }

    /// Devices that differ along these have different copies.
    fn axes(&self) -> Vec<MeshAxis> {
        let cuts = self.dims.iter().map(|&dim| &self.domain.0[dim]);
        cuts.flat_map(|cut| cut.axes.clone()).collect()
    }

    /// How each copy of `array` is cut. A device must hold all that its updates may reach.
    fn cuts_of_copy(&self, array: Partition, subscripts: &[Subscript]) -> Vec<Cut> {
        let used = self.domain.sharding();
        let cut = |(cut, subscript): (Cut, &Subscript)| match *subscript {
            Subscript::Aligned(dim) => self.domain.0[dim].clone(),
            _ if used.axes().any(|axis| cut.axes.contains(&axis)) => Cut::whole(cut.extent),
            _ => cut,
        };
        izip!(array.0, subscripts).map(cut).collect()
    }
}

impl BlockBuilder<'_> {
    /// Each node comes with the expressions of its updates and its indices.
    pub(super) fn histograms(
        &mut self,
        mut draft: Draft,
        plan: &HistogramPlan,
        nodes: Vec<(NodeId, Vec<ExprId>)>,
    ) {
        let mut alike: Vec<([Partition; 2], Vec<Partials>)> = Vec::new();
        for (id, operands) in nodes {
            let partials = self.store_copies(&mut draft, plan, id, &operands);
            let (value, copies) = partials.members[0];
            let copies = self.schedule.array(copies).partition().clone();
            let cuts = [copies, self.partition(value)];
            match alike.iter_mut().find(|(other, _)| *other == cuts) {
                Some((_, all)) => all.push(partials),
                None => alike.push((cuts, vec![partials])),
            }
        }
        let walk = Walk::Ordered {
            dims: plan.dims.clone(),
            parts: plan.parts,
        };
        self.launch(draft, walk, None);
        for (_, pending) in alike {
            self.combine(pending, &[0, 1]);
        }
    }

    /// Scatters into a new array whose two leading dimensions count the parts and their ways.
    fn store_copies(
        &mut self,
        draft: &mut Draft,
        plan: &HistogramPlan,
        id: NodeId,
        operands: &[ExprId],
    ) -> Partials {
        let node = self.graph.node(id);
        let mesh = self.schedule.mesh.clone();
        let histogram = Histogram::of(&mesh, self.graph, node);
        let (Op::Scatter(scatter), Some(histogram)) = (&node.op, histogram) else {
            unreachable!("grouped as a histogram")
        };
        let ty = &node.types[0];
        let value = id.result(0);
        let most_ways = if plan.parts > 1 { MOST_WAYS } else { 1 };
        let ways = 1 << (SMALLEST_PART / ty.len()).clamp(1, most_ways).ilog2();
        let axes = plan.axes();
        let parts = Cut::new(&mesh, plan.parts * mesh.blocks(&axes), &axes);
        let copy = plan.cuts_of_copy(self.partition(value), &scatter.subscripts);
        let cuts = Partition(chain([parts, Cut::whole(ways)], copy).collect());
        let array = self.declare(ty.dtype, cuts.clone());

        // A kernel in several parts fills their copies, and is told where each lies.
        let (buffer, leading) = if plan.parts > 1 {
            let way = (ways > 1).then(|| (1, way_of_point(draft, plan, ways)));
            (Buffering::Partial, way)
        } else {
            let blank = self.filled(&cuts, histogram.neutral);
            let device = (0, device_of_point(draft, plan, &mesh));
            (Buffering::Update(blank), Some(device))
        };
        let indices = operands[1..].to_vec();
        let (place, shifts) = subscripted(&scatter.subscripts, &draft.identity(), indices);
        let place = chain([Affine::fixed(0); 2], place.iter().copied()).collect();
        let shifts = shifts.into_iter().map(|(dim, shift)| (dim + 2, shift));
        let combiner = Combiner {
            identity: vec![histogram.neutral],
            ..Combiner::simple(histogram.op, ty.dtype)
        };
        let store = draft.store(Output { array, buffer }, place, operands[0]);
        store.access.shifts = chain(leading, shifts).collect_vec();
        store.combiner = Some(combiner.clone());
        Partials {
            combiner,
            members: vec![(value, array)],
        }
    }

    fn filled(&mut self, partition: &Partition, value: Scalar) -> ArrayId {
        let mut draft = self.draft(partition);
        let value = draft.builder.constant(value);
        let array = self.store_fresh(&mut draft, value, &[]);
        self.launch(draft, Walk::Parallel, None);
        array
    }
}

/// Which of `ways`, a power of two, a point updates.
fn way_of_point(draft: &mut Draft, plan: &HistogramPlan, ways: i64) -> ExprId {
    let innermost = *plan.dims.last().expect("parts have a dimension");
    let builder = &mut draft.builder;
    let index = builder.intern(Expr::Index(Affine::along(innermost)), DType::I64);
    let mask = builder.constant((ways - 1).into());
    builder.apply(ScalarOp::And, &[index, mask], DType::I64)
}

/// The block along the plan's [axes](HistogramPlan::axes) that a point lies in.
fn device_of_point(draft: &mut Draft, plan: &HistogramPlan, mesh: &Mesh) -> ExprId {
    use ScalarOp::{Add, Div, Max, Mul};
    let builder = &mut draft.builder;
    let mut device = builder.constant(0i64.into());
    for &dim in plan
        .dims
        .iter()
        .filter(|&&dim| plan.domain.0[dim].is_split())
    {
        let cut = &plan.domain.0[dim];
        let blocks = mesh.blocks(&cut.axes);
        let mut quotient = |offset: i64, length: i64| {
            let index = builder.intern(Expr::Index(Affine::new(dim, 1, offset)), DType::I64);
            let length = builder.constant(length.max(1).into());
            builder.apply(Div, &[index, length], DType::I64)
        };
        // The first few blocks are one longer than the rest.
        let (short, longer) = (cut.extent / blocks, cut.extent % blocks);
        let guesses = [quotient(0, short + 1), quotient(-longer, short)];
        let block = builder.apply(Max, &guesses, DType::I64);
        let blocks = builder.constant(blocks.into());
        let major = builder.apply(Mul, &[device, blocks], DType::I64);
        device = builder.apply(Add, &[major, block], DType::I64);
    }
    device
}
