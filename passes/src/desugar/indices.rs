//! Gathers and scatters whose indices are known now and follow a line.
//!
//! The indices are evaluated rather than matched, so any way of spelling `(arange(n) + 1) % n` will do.

use irc_ir::op::{Gather, Overlay, Scatter, Subscript};
use irc_ir::{Affine, IndexBox, IndexMap, Interval, Op, Result, Scalar, Shape, ValueId};
use itertools::{Itertools, izip};

use crate::rewrite::Rewriter;

/// The longest line of indices that is evaluated, and the most nodes visited for one index.
const LONGEST_LINE: i64 = 1 << 17;
const MOST_VISITS: u32 = 128;

pub(super) fn gather_as_view(rw: &mut Rewriter, gather: &Gather, args: &[ValueId]) -> Result<Option<ValueId>> {
    let map = index_map(rw, &gather.subscripts, args[0], &gather.shape, &args[1..]);
    map.map(|map| rw.plain_view(args[0], &gather.shape, map)).transpose()
}

pub(super) fn scatter_as_overlay(rw: &mut Rewriter, scatter: &Scatter, args: &[ValueId]) -> Result<Option<ValueId>> {
    let (array, domain, shape) = (args[0], rw.shape(args[1]), rw.shape(args[0]));
    let map = index_map(rw, &scatter.subscripts, array, &domain, &args[2..]);
    let Some((place, inverse)) = map.and_then(|map| invert(&map, &domain)) else { return Ok(None) };
    let mut updates = rw.plain_view(args[1], &place.shape(), inverse)?;
    if let Some(combiner) = &scatter.combiner {
        let window = place.iter().enumerate().map(|(dim, range)| Affine::new(dim, 1, range.lo)).collect();
        let old = rw.plain_view(array, &place.shape(), window)?;
        updates = rw.combine(combiner, &[old], &[updates])?[0];
    }
    let boxes = vec![IndexBox::of_shape(&shape), place];
    rw.op(Op::Overlay(Overlay { shape, boxes }), &[array, updates]).map(Some)
}

/// The box that `map` fills from `domain`, each element once, and the map from that box's own index back.
fn invert(map: &IndexMap, domain: &[i64]) -> Option<(IndexBox, IndexMap)> {
    let bounds = IndexBox::of_shape(domain);
    let range = |index: &Affine| index.period.map_or_else(|| index.image(&bounds), |period| Interval::new(0, period));
    let place: IndexBox = map.iter().map(range).collect();
    let back = |(along, &extent): (usize, &i64)| match map.iter().positions(|i| i.dim == Some(along)).at_most_one() {
        Ok(None) if extent == 1 => Some(Affine::fixed(0)),
        Ok(Some(dim)) if map[dim].scale.abs() == 1 && place[dim].len() == extent => {
            let Affine { scale, offset, .. } = map[dim];
            let inverse = Affine::new(dim, scale, scale * (place[dim].lo - offset));
            Some(map[dim].period.map_or(inverse, |period| inverse.wrapped(period)))
        }
        _ => None,
    };
    let inverse = domain.iter().enumerate().map(back).collect::<Option<_>>()?;
    Some((place, inverse))
}

/// What the subscripts come to, if every index is known, in range, and affine.
fn index_map(
    rw: &Rewriter,
    subscripts: &[Subscript],
    array: ValueId,
    domain: &[i64],
    indices: &[ValueId],
) -> Option<IndexMap> {
    let mut indices = indices.iter();
    let index = |(subscript, &extent): (&Subscript, &i64)| match *subscript {
        _ if domain.contains(&0) => None,
        Subscript::Aligned(dim) => Some(Affine::along(dim)),
        _ => fit(rw, *indices.next()?, subscript.dim(), extent),
    };
    izip!(subscripts, &rw.ty(array).shape).map(index).collect()
}

/// `starts[i]`, plus `i[window]` if there is one, as an index into a dimension of `extent`.
fn fit(rw: &Rewriter, starts: ValueId, window: Option<usize>, extent: i64) -> Option<Affine> {
    let domain = rw.ty(starts).bounds();
    let at = |index: &[i64]| {
        let start = element(rw, starts, index, &mut { MOST_VISITS })?.to_int() as i64;
        Some(start.wrapping_add(window.map_or(0, |dim| index[dim]))).filter(|target| (0..extent).contains(target))
    };
    let first = at(&domain.start())?;
    let moving = (0..domain.len()).filter(|&dim| domain[dim].len() > 1 && rw.facts(starts).varies_along(dim));
    let Some(dim) = moving.at_most_one().ok()? else {
        let index = window.map_or(Affine::fixed(first), |dim| Affine::new(dim, 1, first));
        return (index.image(&domain).hi <= extent).then_some(index);
    };
    if domain[dim].len() > LONGEST_LINE || window.is_some_and(|other| other != dim && domain[other].len() > 1) {
        return None;
    }
    let line = IndexBox::of_shape(&vec![1; domain.len()]).with(dim, domain[dim]);
    let step = at(&line.points().nth(1)?)? - first;
    let periodic = [1, -1].map(|scale| Affine::new(dim, scale, first).wrapped(extent));
    let mut guesses = [Affine::new(dim, step, first)].into_iter().chain(periodic);
    guesses.find(|guess| line.points().all(|index| at(&index) == Some(guess.apply(&index))))
}

/// One element of `value`, if that depends on no parameter and takes no more than `visits` to work out.
fn element(rw: &Rewriter, value: ValueId, index: &[i64], visits: &mut u32) -> Option<Scalar> {
    *visits = visits.checked_sub(1)?;
    let node = rw.def(value);
    match &node.op {
        Op::Constant(array) => Some(array.at(index)),
        Op::Iota { ty, dim } => Some(Scalar::from(index[*dim]).cast(ty.dtype)),
        Op::View(view) => element(rw, node.operands[0], &view.map.apply(index), visits),
        Op::Overlay(overlay) => {
            let k = overlay.boxes.iter().rposition(|place| place.contains(index))?;
            let inside: Shape = izip!(index, overlay.boxes[k].start()).map(|(i, start)| i - start).collect();
            element(rw, node.operands[k], &inside, visits)
        }
        Op::Map(op) if !op.is_library_call() => {
            let args: Vec<_> =
                node.operands.iter().map(|&arg| element(rw, arg, index, visits)).collect::<Option<_>>()?;
            Some(op.eval(&args))
        }
        _ => None,
    }
}
