//! Batches of dense problems. Threads share out whole problems, so their number changes no bit.

use irc_ir::routine::Linalg;
use irc_ir::{Interval, Result};
use irc_linalg::Plane;
use itertools::chain;

use super::workers::Workers;
use crate::backend::{NativeCall, Shard};

/// A piece of a batch sets up its own workspace, which it takes about this many elements to repay.
const PIECE_ELEMENTS: i64 = 2048;

/// Enough to even out threads that start late.
const PIECES_PER_THREAD: i64 = 4;

pub(super) fn solve(linalg: &Linalg, call: &NativeCall, workers: &mut Workers) -> Result<()> {
    let length = |shard: &Shard| shard.shape.iter().product::<i64>();
    if call.results.iter().all(|result| length(result) == 0) {
        return Ok(());
    }
    let shards = || chain(&call.args, &call.results);
    let shape = &call.args[0].shape;
    let ndim = linalg.batch_ndim(shape.len());
    let count: i64 = shape[..ndim].iter().product();
    let worthwhile = shards().map(length).sum::<i64>() / PIECE_ELEMENTS;
    let most = count.min(workers.count() as i64 * PIECES_PER_THREAD);
    let pieces = worthwhile.clamp(1, most);

    workers.for_each(pieces as usize, |piece| {
        let plane = |shard: &Shard| {
            let start = shard.start.0 as *mut u8;
            let element = Linalg::element(shard.dtype);
            // SAFETY: the executor vouches for every shard, and that no result overlaps anything
            // else. Each piece writes the results of its own problems alone.
            unsafe { Plane::from_raw(start, element, &shard.shape, &shard.strides) }
        };
        let items = Interval::new(0, count).piece(piece as i64, pieces);
        let planes = shards().map(plane).collect();
        linalg.solve(ndim, items.lo as usize..items.hi as usize, planes);
    });
    Ok(())
}
