//! The `lower-sorts` pass: afterwards no [`Sort`] is left, and nothing is sorted along a split
//! dimension.
//!
//! A row on one device is [ranked](ranking), and its values are gathered. If rows are split, the
//! first of these that applies is done:
//!
//! 1. When only a few elements are wanted, each device offers its best, and all sort those.
//! 2. With enough rows, they are dealt out whole among the devices, and sent back sorted.
//! 3. Rows of a few elements are gathered.
//! 4. Others get a [distributed sort](distributed).
//!
//! The rewriter merges equal nodes, so the sorts of several arrays by the same keys share all the
//! work on the keys.

mod distributed;
mod network;
mod ranking;
mod words;

use irc_ir::routine::{Routine, Sort};
use irc_ir::{Builder, Graph, Mesh, MeshAxis, Module, Node, Op, Result, Shape, Sharding, Value};
use itertools::{Itertools, chain};

use self::distributed::Blocks;
use self::ranking::Records;
use crate::Context;
use crate::sharding::expand;

/// Shorter rows are not worth sorting in pieces.
const SHORTEST_SPLIT: i64 = 32;
/// A device takes this many candidates of a row from all the others, or a block's worth if that is
/// more.
const MOST_CANDIDATES: i64 = 1 << 14;
/// Dealing rows out unevenly wastes little if each device gets this many.
const FAIR_SHARE: i64 = 2;

pub(crate) fn lower_sorts(module: &Module, _: &mut Context) -> Result<Module> {
    expand(
        module,
        |graph, node| Rows::of(&module.mesh, graph, node),
        |rw, args, rows| rows.lower(rw, args),
    )
}

/// A sort, with its dimensions turned so that the sorted one is last.
struct Rows<'a> {
    mesh: &'a Mesh,
    sort: Sort,
    /// The shape of the operands as they are, with every lane.
    shape: Shape,
    /// Which of their dimensions each turned one is.
    turn: Vec<usize>,
    /// How the operands are split, once turned.
    sharding: Sharding,
    /// How the result must be split, once turned back.
    wanted: Sharding,
}

impl<'a> Rows<'a> {
    fn of(mesh: &'a Mesh, graph: &Graph, node: &Node) -> Option<Self> {
        let Op::Call(call) = &node.op else {
            return None;
        };
        let Routine::Sort(sort) = &call.routine else {
            return None;
        };
        let dim = call.lanes.len() + sort.dim;
        let wanted = node.shardings[0].clone()?;
        let types = node.operands.iter().map(|&x| graph.ty(x)).collect_vec();
        let given = node.operands.iter().filter_map(|&x| graph.sharding(x));
        let shardings = chain(given, [&wanted]).collect_vec();
        let cuts = call.partitions(mesh, &types, &shardings).ok()?;

        let mut sharding = cuts.results[0].sharding();
        let is_free = |axis: &MeshAxis| mesh.size(*axis) > 1 && !sharding.axes().contains(axis);
        let free_along = |of: &&Sharding| of.0[dim].iter().copied().filter(is_free).collect_vec();
        let along = shardings
            .iter()
            .map(free_along)
            .find(|axes| !axes.is_empty());
        sharding.0.remove(dim);
        sharding.0.push(along.unwrap_or_default());

        let mut shape = node.types[0].shape.clone();
        shape[dim] = types[0].shape[dim];
        let others = (0..shape.len()).filter(|&other| other != dim);
        Some(Self {
            mesh,
            sort: sort.clone(),
            turn: chain(others, [dim]).collect(),
            shape,
            sharding,
            wanted,
        })
    }

    fn lower(&self, b: &Builder, args: &[Value]) -> Result<Vec<Value>> {
        let turned = |&x: &Value| b.transpose(b.broadcast(x, &self.shape)?, &self.turn);
        let mut keys: Vec<_> = args.iter().map(turned).try_collect()?;
        let values = keys.pop().expect("the values follow the keys");
        let sorted = self.sort(b, &Records::new(b, &self.sort.order, &keys, values)?)?;
        let back = (0..self.turn.len()).sorted_by_key(|&k| self.turn[k]);
        let result = b.transpose(sorted, &back.collect_vec())?;
        Ok(vec![placed(b, result, &self.wanted)?])
    }

    fn sort(&self, b: &Builder, records: &Records) -> Result<Value> {
        let last = self.turn.len() - 1;
        let extent = self.shape[self.turn[last]];
        let count = self.sort.count;
        let devices = self.mesh.blocks(&self.sharding.0[last]);
        if devices == 1 {
            return Ok(records.sorted(b, count, &self.sharding)?.values());
        }
        let blocks = |count| Blocks::new(b, &b.shape(records.values()), &self.sharding, count);

        let share = extent / devices;
        let has_few_candidates =
            2 * count <= share && count * devices <= share.max(MOST_CANDIDATES);
        if has_few_candidates {
            return blocks(devices).first_few(records, count);
        }
        let mut sharding = self.sharding.clone();
        let axes = std::mem::take(&mut sharding.0[last]);
        if let Some(dim) = self.dealt_dim(devices) {
            sharding.0[dim].extend(axes);
        } else if extent >= SHORTEST_SPLIT {
            return blocks(distributed::most_blocks(extent).min(devices)).sort(records, count);
        }
        let whole = records.map(b, |x, _| placed(b, x, &sharding))?;
        Ok(whole.sorted(b, count, &sharding)?.values())
    }

    /// A turned dimension with enough rows on each device to share among `devices` more.
    fn dealt_dim(&self, devices: i64) -> Option<usize> {
        let is_ample = |&dim: &usize| {
            let extent = self.shape[self.turn[dim]];
            let sharers = devices * self.mesh.blocks(&self.sharding.0[dim]);
            extent % sharers == 0 || extent >= FAIR_SHARE * sharers
        };
        (0..self.turn.len() - 1).find(is_ample)
    }
}

/// `x`, split as `sharding` says.
fn placed(b: &Builder, x: Value, sharding: &Sharding) -> Result<Value> {
    b.advise(x, Some(sharding));
    if b.sharding(x).as_ref() == Some(sharding) {
        return Ok(x);
    }
    let moved = b.shard(x, sharding.clone())?;
    b.advise(moved, Some(sharding));
    Ok(moved)
}

/// `shape` with its last `count` extents replaced.
fn with_last(shape: &[i64], count: usize, extents: &[i64]) -> Shape {
    [&shape[..shape.len() - count], extents].concat().into()
}
