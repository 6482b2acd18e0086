//! Calls over lanes. The one rule serves every routine: the call itself gets the lanes.

use irc_ir::op::{Call, CallOperands, LaneAxis};
use irc_ir::{Builder, Graph, MeshAxis, Op, Result, ScalarOp, Shape, Value};
use itertools::{Itertools, chain, izip};

use super::{Axes, Batched, Batcher, Lanes};

impl Batcher<'_> {
    /// A pure routine runs once for lanes that share its arguments. An effect happens in every
    /// lane. A callback does not run in a lane that control flow has left idle.
    pub(super) fn call(&self, call: &Call, operands: &[Batched]) -> Result<Vec<Batched>> {
        let CallOperands { args, mask, token } = call.operands(operands);
        let axes = match token {
            Some(_) => (0..self.sizes.len()).collect(),
            None => chain(args, mask).fold(Axes::default(), |axes, x| axes | x.axes),
        };
        let mask = self.mask(call, mask.copied(), axes)?;
        let token = token.map(|&token| self.fold(ScalarOp::Or, token, token.axes));
        let token = token.transpose()?.map(|token| token.value);
        let args: Vec<_> = args.iter().map(|&x| self.align(x, axes)).try_collect()?;

        let lane_axis = |axis| LaneAxis {
            size: self.sizes[axis],
            devices: (self.lanes == Lanes::Devices).then_some(MeshAxis(axis)),
        };
        let batched = Call {
            routine: call.routine.clone(),
            lanes: chain(axes.iter().map(lane_axis), call.lanes.clone()).collect(),
            is_masked: mask.is_some(),
        };
        let operands = chain!(args, mask, token).collect_vec();
        let mut results = self.b.node(Op::Call(batched), &operands)?;

        let token = token.and_then(|_| results.pop()).map(Batched::uniform);
        let placed = |value| match self.lanes {
            Lanes::Batch => Ok(Batched { value, axes }),
            Lanes::Devices => self.pin(Batched { value, axes }),
        };
        chain(results.into_iter().map(placed), token.map(Ok)).collect()
    }

    /// The mask of `call` once it has lanes along `axes` too, given the mask that it had.
    fn mask(&self, call: &Call, inner: Option<Batched>, axes: Axes) -> Result<Option<Value>> {
        let inner = inner.map(|mask| self.align(mask, axes)).transpose()?;
        let Some(active) = self.active.filter(|_| call.routine.skips_idle_lanes()) else {
            return Ok(inner);
        };
        let outer = self.align(self.any_within(active, axes)?, axes)?;
        let mut shape = self.b.shape(outer);
        shape.resize(axes.len() + call.lanes.len(), 1);
        let outer = self.b.reshape(outer, &shape)?;
        let both = inner.map_or(Ok(outer), |inner| self.b.and(outer, inner));
        both.map(Some)
    }

    /// `x` with a dimension of extent 1 for each of `axes` that it does not vary along.
    fn align(&self, x: Batched, axes: Axes) -> Result<Value> {
        let extent = |axis| match x.axes.contains(axis) {
            true => self.sizes[axis],
            false => 1,
        };
        let shape: Shape = chain(axes.iter().map(extent), self.lane_shape(x)).collect();
        self.b.reshape(x.value, &shape)
    }
}

/// Applies `graph`, which is about one application of a routine, in each lane of `call`. The `args`
/// and the `mask` have its lanes as its operands do, and the results as its results do.
pub(in crate::transform) fn in_lanes_of(
    b: &Builder,
    call: &Call,
    graph: &Graph,
    args: &[Value],
    mask: Option<Value>,
) -> Result<Vec<Value>> {
    let sizes = call.lane_shape();
    // A further derivative may follow, and guarding against one does no harm.
    let mut batcher = Batcher::new(b, Lanes::Batch, &sizes, true);
    let batched = |x: Value| -> Result<Batched> {
        let is_own = izip!(b.shape(x), &sizes).map(|(extent, &size)| extent == size);
        let axes = is_own.positions(|is_own| is_own).collect();
        let shape = batcher.shape(axes, &call.lane_type(&b.ty(x)).shape);
        let value = b.reshape(x, &shape)?;
        Ok(Batched { value, axes })
    };
    let args: Vec<_> = args.iter().copied().map(batched).try_collect()?;
    batcher.active = mask.map(batched).transpose()?;
    batcher.expand_all(&batcher.graph(graph, &args)?, (0..sizes.len()).collect())
}
