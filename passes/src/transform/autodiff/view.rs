//! The transpose of a view, made of views, overlays and sums and never of a scatter, so that the
//! adjoint of a stencil is a stencil: a broadcast becomes a sum, a slice a pad, a roll the opposite
//! roll, and a periodic pad a fold of its ends.

use irc_ir::op::View;
use irc_ir::{Affine, Builder, DType, IndexBox, IndexMap, Interval, Result, Shape, Value};
use itertools::{Itertools, izip};

use super::cotangent::Cotangent;
use super::products;

/// The cotangent of an operand of shape `operand`, given that of its `view`, which is not empty.
pub(super) fn transpose<'a>(
    b: &'a Builder,
    view: &View,
    operand: &[i64],
    cotangent: Value,
) -> Result<Cotangent<'a>> {
    let bounds = IndexBox::of_shape(&view.shape);
    let map: IndexMap = view
        .map
        .iter()
        .map(|index| index.simplified(&bounds))
        .collect();
    let mut x = in_operand_order(b, &view.shape, &map, cotangent)?;
    x = b.reverse(
        x,
        &map.iter().positions(|index| index.scale < 0).collect_vec(),
    )?;
    // Now each dimension of `x` runs upwards through its image in the operand, at some step.
    let mut image = map.image(&bounds);
    let steps = map
        .iter()
        .map(|index| index.scale.abs().max(1))
        .collect_vec();
    if image.shape() != b.shape(x) {
        x = b.interleave(b.zeros(&b.ty(x).with_shape(&image.shape()))?, x, &steps)?;
    }
    for (dim, period) in map
        .iter()
        .enumerate()
        .filter_map(|(dim, index)| Some((dim, index.period?)))
    {
        x = wrap(b, x, dim, image[dim], period)?;
        image[dim] = Interval::new(0, period);
    }
    Ok(Cotangent::placed(b, operand, x, &image.start()))
}

/// Sums `x` over the dimensions that `map` ignores, and gives it one for each index of `map`.
fn in_operand_order(b: &Builder, shape: &[i64], map: &IndexMap, x: Value) -> Result<Value> {
    let summed = (0..shape.len())
        .filter(|&dim| !map.uses(dim) && shape[dim] > 1)
        .collect_vec();
    let x = products::sum(b, x, &summed)?;
    let first_user = |dim| map.iter().position(|index| index.dim == Some(dim));
    let left = (0..shape.len()).filter(|dim| !summed.contains(dim));
    let ordered: Shape = map
        .iter()
        .map(|index| index.dim.map_or(1, |dim| shape[dim]))
        .collect();
    let mut x = b.view(
        x,
        &ordered,
        left.map(|dim| first_user(dim).map_or(Affine::fixed(0), Affine::along))
            .collect(),
    )?;
    for (user, first) in
        izip!(0.., map.iter()).filter_map(|(user, index)| Some((user, first_user(index.dim?)?)))
    {
        if user != first {
            let on_diagonal = b.eq(
                b.iota(DType::I64, &ordered, first)?,
                b.iota(DType::I64, &ordered, user)?,
            )?;
            x = b.select(on_diagonal, x, b.number(x, 0.0)?)?;
        }
    }
    Ok(x)
}

/// Adds up the elements of `x`, which stand for the indices `range` along `dim`, that agree modulo
/// `period`.
fn wrap(b: &Builder, x: Value, dim: usize, range: Interval, period: i64) -> Result<Value> {
    let mut shape = b.shape(x);
    let mut start = b.ty(x).bounds().start();
    if range.len() > period && range.len() <= 3 * period {
        shape[dim] = period;
        let mut sum = Cotangent::zero(b, b.ty(x).with_shape(&shape));
        for wrap in range.lo.div_euclid(period)..=(range.hi - 1).div_euclid(period) {
            start[dim] = range.lo - wrap * period;
            sum.add(Cotangent::placed(b, &shape, x, &start));
        }
        return sum.build();
    }
    let wraps = (range.len() + period - 1) / period;
    shape[dim] = wraps * period;
    let mut x = Cotangent::placed(b, &shape, x, &start).build()?;
    if wraps > 1 {
        shape[dim] = period;
        shape.insert(dim, wraps);
        x = b.sum(b.reshape(x, &shape)?, &[dim])?;
    }
    b.roll(x, range.lo, dim)
}
