//! The `split-ffts` pass: afterwards no FFT's result is split along a dimension that it transforms,
//! and each FFT is one pass over memory.
//!
//! An FFT becomes a stage for each dimension, sharded as its [`Route`] says. The planner brings a
//! call's operands to the cuts of its results, and those exchanges are the transposes. Steps stay
//! together where the blocks that they work on fit in a cache.

use irc_ir::{Graph, Mesh, Module, Node, Partition, Result, Shape, Sharding, Value, ValueId};
use itertools::Itertools;

use super::{FftCall, Route};
use crate::Context;
use crate::rewrite::Rewriter;
use crate::sharding::expand;

/// The bytes of a block's spectrum, up to which one thread takes it through several steps.
const CACHED_BLOCK: i64 = 1 << 20;

/// Threads share out a device's blocks, so there must be this many, unless they are tiny.
const ENOUGH_BLOCKS: i64 = 32;
const TINY_BLOCK: i64 = 32 << 10;

pub(crate) fn split_ffts(module: &Module, _: &mut Context) -> Result<Module> {
    let mesh = &module.mesh;
    expand(
        module,
        |graph, node| Stages::choose(mesh, graph, node),
        |rw, args, stages| stages.build(rw, args),
    )
}

struct Stages {
    calls: Vec<(FftCall, Sharding)>,
    /// For each result, the sharding that its readers were promised, if it lands in another.
    promised: Vec<Option<Sharding>>,
}

impl Stages {
    fn choose(mesh: &Mesh, graph: &Graph, node: &Node) -> Option<Self> {
        let call = FftCall::of(&node.op)?;
        let splitting = |&&x: &&ValueId| graph.sharding(x).map(|it| mesh.blocks(&it.0.concat()));
        let &leader = node.operands.iter().rev().max_by_key(splitting)?;
        let result = &node.types[0];
        let route = Route::new(&call, graph.ty(leader), result);
        let stops = route.stops(mesh, graph.sharding(leader)?);
        let cuts = |sharding| Partition::new(mesh, route.shape(), sharding);

        let mut calls = Vec::new();
        let mut first = 0;
        for end in 1..=stops.len() {
            let here = cuts(&stops[end - 1]);
            let goes_on = stops.get(end).is_some_and(|next| {
                let dims = &call.fft.dims[first..=end];
                cuts(next) == here && is_cached(&here.largest(mesh), dims, result.dtype.size())
            });
            if !goes_on {
                calls.push((call.stage(first..end), stops[end - 1].clone()));
                first = end;
            }
        }
        let differing =
            |promised: &Option<Sharding>| promised.clone().filter(|it| Some(it) != stops.last());
        let promised = node.shardings.iter().map(differing).collect();
        Some(Self { calls, promised })
    }

    fn build(self, rw: &Rewriter, args: &[Value]) -> Result<Vec<Value>> {
        let mut planes = args.to_vec();
        for (call, sharding) in &self.calls {
            planes = call.apply(rw, &planes)?;
            planes.iter().for_each(|&x| rw.advise(x, Some(sharding)));
        }
        let keep_promise = |(plane, promised): (Value, Option<Sharding>)| {
            promised.map_or(Ok(plane), |sharding| rw.shard(plane, sharding))
        };
        let results = planes.into_iter().zip_eq(self.promised);
        results.map(keep_promise).collect()
    }
}

/// Whether a shard's blocks for the transforms along `dims` are better taken one by one.
fn is_cached(shard: &Shape, dims: &[usize], element_size: usize) -> bool {
    let outermost = dims.iter().copied().min().unwrap_or(0);
    let (outer, block) = shard.split_at(outermost);
    let bytes = 2 * element_size as i64 * block.iter().product::<i64>();
    let blocks: i64 = outer.iter().product();
    bytes <= TINY_BLOCK || (bytes <= CACHED_BLOCK && blocks >= ENOUGH_BLOCKS)
}
