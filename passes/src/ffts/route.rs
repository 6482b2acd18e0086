//! The shardings that an FFT passes through: slabs or pencils.
//!
//! Just before a dimension is transformed, the mesh axes that split it move to others, which is an
//! all-to-all. They go to the one that was transformed last if they can, so that an inverse, which
//! takes the dimensions in the opposite order, comes back along the same path.

use irc_ir::{ArrayType, Mesh, MeshAxis, Shape, Sharding};
use itertools::{Itertools, izip};

use super::FftCall;

/// A dimension shares out well if the largest shard is within this factor of an even share.
const WELL_BALANCED: f64 = 1.25;

#[derive(Clone)]
pub(crate) struct Route {
    /// Of the spectrum, which is what moves.
    shape: Shape,
    /// In the order in which they are transformed.
    dims: Vec<usize>,
    /// The dimensions that may take mesh axes: all but the lanes of a `shard_map`.
    hosts: Vec<usize>,
}

impl Route {
    pub fn new(call: &FftCall, operand: &ArrayType, result: &ArrayType) -> Self {
        let mut shape = result.shape.clone();
        for &dim in &call.fft.dims {
            shape[dim] = shape[dim].min(operand.shape[dim]);
        }
        let is_free = |&dim: &usize| call.lanes.get(dim).is_none_or(|it| it.devices.is_none());
        Self {
            hosts: (0..shape.len()).filter(is_free).collect(),
            dims: call.fft.dims.clone(),
            shape,
        }
    }

    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The route of the inverse.
    pub fn reversed(&self) -> Self {
        let mut route = self.clone();
        route.dims.reverse();
        route
    }

    /// The sharding of the result, given that of the operand.
    pub fn landing(&self, mesh: &Mesh, start: &Sharding) -> Sharding {
        let mut stops = self.stops(mesh, start);
        stops.pop().expect("an FFT has a dimension")
    }

    /// The sharding in which each dimension is transformed. A mesh axis that no other dimension can
    /// take is dropped.
    pub fn stops(&self, mesh: &Mesh, start: &Sharding) -> Vec<Sharding> {
        let mut sharding = start.clone();
        let mut stops = Vec::new();
        for (step, &dim) in self.dims.iter().enumerate() {
            for axis in std::mem::take(&mut sharding.0[dim]) {
                if let Some(host) = self.host(mesh, &sharding, step, axis) {
                    sharding.0[host].push(axis);
                }
            }
            stops.push(sharding.clone());
        }
        stops
    }

    fn host(&self, mesh: &Mesh, sharding: &Sharding, step: usize, axis: MeshAxis) -> Option<usize> {
        let size = mesh.size(axis) as f64;
        // By how much the axis would shrink the largest shard.
        let gain = |dim: usize| {
            let blocks = mesh.blocks(&sharding.0[dim]) as f64;
            let largest = |blocks: f64| (self.shape[dim] as f64 / blocks).ceil();
            largest(blocks) / largest(blocks * size)
        };
        let candidates = self.candidates(sharding, step);
        let gains = candidates.iter().map(|&dim| gain(dim)).collect_vec();
        let best = gains.iter().copied().fold(1.0, f64::max);
        let enough = best.min(size / WELL_BALANCED);
        let suits = |&(_, gain): &(usize, f64)| gain >= enough && (gain > 1.0 || size == 1.0);
        izip!(candidates, gains).find(suits).map(|(dim, _)| dim)
    }

    /// The dimensions to which axes may move at a step, best first. Axes that move to one that is
    /// yet to be transformed must move again.
    fn candidates(&self, sharding: &Sharding, step: usize) -> Vec<usize> {
        let done = self.dims[..step].iter().rev();
        let pending = self.dims[step + 1..].iter().rev();
        let batch = self.hosts.iter().filter(|dim| !self.dims.contains(dim));
        let is_split = |dim: &&usize| !sharding.0[**dim].is_empty();
        let others = [batch.collect_vec(), pending.collect_vec()]
            .into_iter()
            .flat_map(|dims| dims.into_iter().sorted_by_key(is_split));
        done.chain(others).copied().collect()
    }
}
