//! Runs one call: cuts its box into blocks that suit the cache, and shares them among the threads.

use irc_ir::schedule::{Access, CACHE_LINE, Kernel, Layout, OperandId, Walk};
use irc_ir::{IndexBox, Interval, Shape};
use itertools::{Itertools, MinMaxResult};

use super::code::{Function, Words, narrow};
use super::workers::Workers;

/// The work that is worth handing to another thread: a few microseconds.
const GRAIN: i64 = 600_000;

/// As many cache lines take about as long to come from another core.
const LINES_A_GRAIN: i64 = 512;

/// Threads that finish early can help the others if each has this many blocks.
const BLOCKS_A_THREAD: i64 = 8;

/// The side, in bytes, of a block that is read along one dimension and written along another…
const TRANSPOSED_SIDE: i64 = 1024;
/// …but for rows that are only read, in tiles: memory gives its full speed only to long runs.
const TILED_RUN: i64 = 12 << 10;

/// Rows are cut at multiples of this many elements, so that no vector is split.
const BLOCK_ROW_UNIT: i64 = 64;

pub(super) fn run(function: &Function, words: &[i64], cache_bytes: usize, workers: &mut Workers) {
    let kernel = &function.kernel;
    let (bound, parts) = match &kernel.walk {
        Walk::Pipeline(_) => unreachable!("a CPU is given no pipelines"),
        Walk::Parallel => (&[][..], 1),
        Walk::Reduce { dims, parts } => (&dims[..], *parts),
        Walk::Scan { dim, .. } => (std::slice::from_ref(dim), 1),
        Walk::Ordered { dims, parts } => (&dims[..], *parts),
    };
    // A test makes the cache tiny to see small arrays cut up.
    let grains = function.work(words) / GRAIN.min(cache_bytes as i64).max(1);
    let grains = grains.max(far_lines(function, words, cache_bytes) / LINES_A_GRAIN);
    if grains < 2 && parts == 1 {
        return function.call(words);
    }
    let region = function.region(words);
    let free = (0..region.len())
        .filter(|dim| !bound.contains(dim))
        .collect_vec();
    let wanted = if workers.count() == 1 {
        1
    } else {
        grains.min(BLOCKS_A_THREAD * workers.count() as i64)
    };
    let mut counts = block_counts(
        kernel,
        &region,
        &free,
        cache_bytes as i64,
        (wanted + parts - 1) / parts,
    );
    let part_counts = part_counts(kernel, bound, parts);
    bound.iter().for_each(|&dim| counts[dim] = part_counts[dim]);

    let blocks = counts.iter().product::<i64>();
    let owners = Owners::choose(
        function,
        words,
        cache_bytes,
        workers.count() as i64 / blocks.max(1),
    );
    let shares = owners.as_ref().map_or(1, |owners| owners.count);

    let block = |index: usize| {
        let mut words = Words::from_slice(words);
        if let Some(owners) = &owners {
            owners.restrict(&mut words, index as i64 % shares);
        }
        let mut rest = index as i64 / shares;
        let mut part = 0;
        let mut parts_after = 1;
        for dim in (0..region.len()).rev().filter(|&dim| counts[dim] > 1) {
            let position = rest % counts[dim];
            rest /= counts[dim];
            let is_row = dim + 1 == region.len();
            narrow(
                &mut words,
                dim,
                piece(region[dim], position, counts[dim], is_row),
            );
            if bound.contains(&dim) {
                part += position * parts_after;
                parts_after *= counts[dim];
            }
        }
        let has_copies = matches!(kernel.walk, Walk::Ordered { .. });
        let outputs = kernel
            .stores
            .iter()
            .filter(|store| (store.per_row || has_copies) && part > 0);
        for operand in outputs.map(|store| store.access.operand).unique() {
            words[kernel.address_word(operand)] += kernel.operands[operand].offset(&[part]);
        }
        // A fold over nothing still stores its initial value.
        let block = function.region(&words);
        if (0..block.len()).all(|dim| !block[dim].is_empty() || bound.contains(&dim)) {
            function.call(&words);
        }
    };
    let blocks = (blocks * shares) as usize;
    if grains < 2 {
        (0..blocks).for_each(block)
    } else {
        workers.for_each(blocks, block)
    }
}

/// About how many cache lines a call touches, if its kernel's domain and arrays are both too large
/// for one core's cache.
///
/// A face of such arrays is little work. But its lines lie with the threads that computed the rest,
/// and are best changed there: cores that share no cache pass them slowly.
fn far_lines(function: &Function, words: &[i64], cache_bytes: usize) -> i64 {
    let kernel = &function.kernel;
    let domain: i64 = kernel.shard.iter().product();
    let bytes = kernel.operands.iter().map(Layout::bytes);
    if (domain as usize).saturating_mul(function.footprint) <= cache_bytes
        || bytes.sum::<usize>() <= cache_bytes
    {
        return 0;
    }
    let extents = function.region(words).shape();
    let Some((&row, outer)) = extents.split_last() else {
        return 0;
    };
    let lines = (row as usize * function.footprint).div_ceil(CACHE_LINE);
    outer.iter().product::<i64>() * lines as i64
}

/// Shares a scatter among threads by its array. Each goes through all the updates, and is told that
/// the device holds only its own slab, so it drops the others. Every element still takes its
/// updates in order, and the cache misses are shared out.
struct Owners {
    /// Where the words give the indices that are held.
    word: usize,
    held: Interval,
    count: i64,
}

impl Owners {
    fn choose(function: &Function, words: &[i64], cache_bytes: usize, most: i64) -> Option<Self> {
        let kernel = &function.kernel;
        let (Walk::Ordered { .. }, [store]) = (&kernel.walk, &kernel.stores[..]) else {
            return None;
        };
        let operand = store.access.operand;
        let layout = &kernel.operands[operand];
        let copy_bytes = layout.bytes() as i64 / kernel.walk.parts();
        let count = most.min(copy_bytes / cache_bytes.max(1) as i64);
        if count < 2 || !kernel.aliases.is_empty() {
            return None;
        }
        store.access.shifts.iter().find_map(|&(dim, _)| {
            let word = kernel.bounds_word(operand, dim);
            let held = Interval::new(words[word], words[word + 1]);
            (held.len() >= count).then_some(Self { word, held, count })
        })
    }

    fn restrict(&self, words: &mut [i64], owner: i64) {
        let slab = self.held.piece(owner, self.count);
        words[self.word..][..2].copy_from_slice(&[slab.lo, slab.hi]);
    }
}

fn piece(range: Interval, index: i64, count: i64, is_row: bool) -> Interval {
    if !is_row || range.len() < count * BLOCK_ROW_UNIT {
        return range.piece(index, count);
    }
    let units = Interval::new(
        range.lo / BLOCK_ROW_UNIT,
        (range.hi + BLOCK_ROW_UNIT - 1) / BLOCK_ROW_UNIT,
    )
    .piece(index, count);
    Interval::new(units.lo * BLOCK_ROW_UNIT, units.hi * BLOCK_ROW_UNIT).intersect(range)
}

/// How the `parts` of a reduction or a scatter over `dims` are laid over them. It depends on the
/// kernel alone, and so do the bits.
fn part_counts(kernel: &Kernel, dims: &[usize], parts: i64) -> Shape {
    let mut counts = Shape::from_elem(1, kernel.shard.len());
    if parts == 1 {
        return counts;
    }
    // Parts that are slabs of single planes would each read their neighbours again.
    if let &[outer, middle, _, ..] = dims
        && planes(kernel, outer) > 1
        && let Some(across) = (2..=parts.isqrt())
            .rfind(|across| parts % across == 0 && kernel.shard[middle] >= 32 * across)
        && kernel.shard[outer] >= parts / across
    {
        counts[outer] = parts / across;
        counts[middle] = across;
        return counts;
    }
    let longest = dims.iter().copied().max_by_key(|&dim| kernel.shard[dim]);
    let dim = dims
        .iter()
        .copied()
        .find(|&dim| kernel.shard[dim] >= parts)
        .or(longest);
    counts[dim.expect("a reduction in parts has a dimension")] = parts;
    counts
}

/// Into how many pieces to cut each of the `free` dimensions, for at least `wanted` blocks if
/// possible.
fn block_counts(
    kernel: &Kernel,
    region: &IndexBox,
    free: &[usize],
    cache_bytes: i64,
    wanted: i64,
) -> Shape {
    let extents = region.shape();
    let mut counts = Shape::from_elem(1, region.len());
    let mut limit = |dim: usize, most: i64| {
        if free.contains(&dim) {
            counts[dim] = counts[dim].max((extents[dim] + most - 1) / most);
        }
    };
    // The dimension along which each access finds its next element next in memory.
    let row_of = |access: &Access| {
        let varying = access
            .map
            .iter()
            .filter(|index| index.dim.is_some())
            .count();
        let dim = access.map.last()?.dim?;
        let size = kernel.operands[access.operand].dtype.size() as i64;
        (access.shifts.is_empty() && varying > 1).then_some((dim, size))
    };
    let rows = kernel.accesses().filter_map(row_of).collect_vec();
    if !rows.iter().map(|(dim, _)| dim).all_equal() {
        let is_written = |dim| {
            let mut rows = kernel
                .stores
                .iter()
                .filter_map(|store| store.access.map.last());
            rows.any(|index| index.dim == Some(dim))
        };
        let side = |dim| {
            if kernel.walk == Walk::Parallel && !is_written(dim) {
                TILED_RUN
            } else {
                TRANSPOSED_SIDE
            }
        };
        rows.iter()
            .for_each(|&(dim, size)| limit(dim, side(dim) / size));
    } else if let Some(outer) = (0..extents.len().saturating_sub(1))
        .find(|&dim| extents[dim] > 1 && planes(kernel, dim) > 1)
    {
        // A stencil reads each plane several times, so those in between should stay in cache.
        let size = |operand: OperandId| kernel.operands[operand].dtype.size() as i64;
        let point: i64 = kernel
            .operands
            .ids()
            .map(|operand| size(operand) * planes_of(kernel, operand, outer))
            .sum();
        let line = point * extents[outer + 2..].iter().product::<i64>();
        limit(
            outer + 1,
            (cache_bytes / 2 / line.max(1)).max(4 * planes(kernel, outer + 1)),
        );
    }
    for &dim in free {
        let others = counts.iter().product::<i64>() / counts[dim];
        let most = if dim + 1 == extents.len() && extents.len() > 1 {
            extents[dim] / BLOCK_ROW_UNIT
        } else {
            extents[dim]
        };
        counts[dim] = counts[dim].max(((wanted + others - 1) / others).min(most));
    }
    counts
}

/// How many neighbouring indices along `dim` one point reads, in the operand where they are most.
fn planes(kernel: &Kernel, dim: usize) -> i64 {
    kernel
        .operands
        .ids()
        .map(|operand| planes_of(kernel, operand, dim))
        .max()
        .unwrap_or(1)
}

fn planes_of(kernel: &Kernel, operand: OperandId, dim: usize) -> i64 {
    // What only the edges read does not count.
    let inner = kernel.accesses().filter(|access| {
        access.operand == operand && 2 * access.guard[dim].len() > kernel.shape[dim]
    });
    let indices = inner
        .flat_map(|access| access.map.iter())
        .filter(|index| index.dim == Some(dim));
    match indices.map(|index| index.offset).minmax() {
        MinMaxResult::MinMax(lowest, highest) => highest - lowest + 1,
        _ => 1,
    }
}
