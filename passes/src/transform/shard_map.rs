//! `shard_map`, as a batch over the devices. Each argument is reshaped so that its blocks are
//! lanes, and each lane is constrained to its own device; the back end needs no manual mode.

use irc_ir::op::Transform;
use irc_ir::{
    Affine, Builder, Error, Graph, Mesh, MeshAxis, Result, Shape, Sharding, Value, ensure,
};
use itertools::{Itertools, izip};

use super::batch::{Axes, Batched, Batcher, Lanes};

pub(super) struct ShardMap<'a> {
    pub mesh: &'a Mesh,
    pub sizes: &'a [i64],
    pub in_specs: &'a [Sharding],
    pub out_specs: &'a [Sharding],
    pub is_checked: bool,
    pub differentiated: bool,
}

impl ShardMap<'_> {
    pub fn apply(&self, b: &Builder, body: &Graph, args: &[Value]) -> Result<Vec<Value>> {
        ensure!(
            self.sizes.len() <= Axes::LIMIT,
            Unsupported: "shard_map takes a mesh of at most {} axes",
            Axes::LIMIT
        );
        let devices = Batcher::new(b, Lanes::Devices, self.sizes, self.differentiated);
        let split = |(&arg, spec): (&Value, &Sharding)| {
            let block = Transform::block_type(self.sizes, spec, &b.ty(arg))?;
            let blocks = Blocks::new(self.sizes, spec, &block.shape);
            let whole = b.shard(arg, spec.clone())?;
            let cut = b.shard(b.reshape(whole, &blocks.shape)?, blocks.sharding)?;
            Ok(Batched {
                value: b.transpose(cut, &blocks.order)?,
                axes: blocks.axes,
            })
        };
        let args = izip!(args, self.in_specs)
            .map(split)
            .collect::<Result<Vec<_>>>()?;
        let join = |(k, (result, spec)): (usize, (Batched, &Sharding))| {
            let blocks = Blocks::new(self.sizes, spec, &devices.lane_shape(result));
            let lanes = devices.expand(self.within(b, k, result, blocks.axes)?, blocks.axes)?;
            let cut = b.broadcast_in_dims(lanes, &blocks.shape, &blocks.order)?;
            let cut = b.shard(cut, blocks.sharding)?;
            b.shard(b.reshape(cut, &blocks.whole)?, spec.clone())
        };
        izip!(devices.graph(body, &args)?, self.out_specs)
            .enumerate()
            .map(join)
            .collect()
    }

    /// The result numbered `result`, which may vary only along the axes that its spec has `named`.
    fn within(&self, b: &Builder, result: usize, x: Batched, named: Axes) -> Result<Batched> {
        let Some(axis) = x.axes.without(named).iter().next() else {
            return Ok(x);
        };
        if !self.is_checked {
            let dim = x.axes.dim(axis);
            let mut shape = b.shape(x.value);
            shape.remove(dim);
            let mut map = (0..shape.len()).map(Affine::along).collect_vec();
            map.insert(dim, Affine::fixed(0));
            let value = b.view(x.value, &shape, map.into_iter().collect())?;
            let axes = x.axes.without(Axes::from_iter([axis]));
            return self.within(b, result, Batched { value, axes }, named);
        }
        let axis = self.mesh.name(MeshAxis(axis));
        let message = format!(
            "shard_map: result {result} may differ along mesh axis {axis:?}, which out_specs omits"
        );
        Err(Error::new(message).with_help(
            "name the axis in out_specs, or apply psum, pmin, pmax or all_gather over it",
        ))
    }
}

/// An array with each dimension cut into one for each mesh axis that splits it, then the block's
/// own.
struct Blocks {
    /// The shape before the cuts.
    whole: Shape,
    shape: Shape,
    sharding: Sharding,
    axes: Axes,
    /// The dimensions as lanes have them: those of the mesh axes, in the mesh's order, then the
    /// block's.
    order: Vec<usize>,
}

impl Blocks {
    fn new(sizes: &[i64], spec: &Sharding, block: &[i64]) -> Self {
        let mut whole = Shape::new();
        let mut shape = Shape::new();
        let mut sharding = Sharding::default();
        for (axes, &extent) in izip!(&spec.0, block) {
            whole.push(axes.iter().map(|axis| sizes[axis.0]).product::<i64>() * extent);
            shape.extend(axes.iter().map(|axis| sizes[axis.0]).chain([extent]));
            sharding
                .0
                .extend(axes.iter().map(|&axis| vec![axis]).chain([Vec::new()]));
        }
        let order = (0..shape.len())
            .sorted_by_key(|&dim| sharding.0[dim].first().map_or(usize::MAX, |axis| axis.0));
        Self {
            whole,
            axes: spec.axes().map(|axis| axis.0).collect(),
            order: order.collect(),
            shape,
            sharding,
        }
    }
}
