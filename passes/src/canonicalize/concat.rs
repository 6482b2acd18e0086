//! Joined slices of one array that together are one view of it: a roll, a periodic pad or a tiling.

use std::iter::successors;

use irc_ir::op::Overlay;
use irc_ir::{Affine, IndexBox, IndexMap, Result, Value};
use itertools::{Itertools, izip};

use crate::rewrite::Rewriter;

/// How many views deep the parts' common source may lie.
const MOST_VIEWS: usize = 4;

pub(super) fn as_view(rw: &Rewriter, overlay: &Overlay, args: &[Value]) -> Result<Option<Value>> {
    let parts = izip!(&overlay.boxes, args.iter().copied())
        .filter(|(place, _)| !place.is_empty())
        .collect_vec();
    let Some(&(place, largest)) = parts.iter().max_by_key(|(place, _)| place.volume()) else {
        return Ok(None);
    };
    let bounds = IndexBox::of_shape(&overlay.shape);
    let found = sources(rw, place, largest).find_map(|(source, _)| {
        let read = |&(place, part)| {
            let (_, map) = sources(rw, place, part).find(|found| found.0 == source)?;
            Some((place, map))
        };
        let reads: Vec<_> = parts.iter().map(read).collect::<Option<_>>()?;
        let index = |(dim, extent)| common_index(&reads, dim, extent, &bounds);
        let indices = rw.shape(source).into_iter().enumerate().map(index);
        Some((source, indices.collect::<Option<_>>()?))
    });
    found
        .map(|(source, map)| rw.view(source, &overlay.shape, map))
        .transpose()
}

/// The part and the arrays that it is a view of, nearest first, each with its map from the
/// overlay's index.
fn sources(
    rw: &Rewriter,
    place: &IndexBox,
    part: Value,
) -> impl Iterator<Item = (Value, IndexMap)> {
    let inside = place
        .iter()
        .enumerate()
        .map(|(dim, range)| Affine::new(dim, 1, -range.lo))
        .collect();
    let deeper = |(value, outer): &(Value, IndexMap)| {
        let (source, map) = rw.as_view(*value)?;
        Some((source, map.after(outer, &rw.ty(source).shape)?))
    };
    successors(Some((part, inside)), deeper).take(MOST_VIEWS)
}

/// One index into `dim` of the source that serves every part. The longest part says most about what
/// it must be.
fn common_index(
    reads: &[(&IndexBox, IndexMap)],
    dim: usize,
    extent: i64,
    bounds: &IndexBox,
) -> Option<Affine> {
    let length =
        |(place, map): &&(&IndexBox, IndexMap)| map[dim].dim.map_or(0, |along| place[along].len());
    let guess = reads.iter().max_by_key(length)?.1[dim]
        .wrapped(extent)
        .simplified(bounds);
    let serves = |(place, map): &(&IndexBox, IndexMap)| {
        let step = |index: Affine| {
            index
                .dim
                .filter(|&along| place[along].len() > 1)
                .map(|along| (along, index.scale))
        };
        guess.apply(&place.start()) == map[dim].apply(&place.start())
            && step(guess) == step(map[dim])
    };
    ((guess.period.is_none() || guess.scale.abs() == 1) && reads.iter().all(serves))
        .then_some(guess)
}
