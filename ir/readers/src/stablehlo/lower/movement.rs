//! Constants, and ops that move elements to places known at compile time.

use itertools::{Itertools, izip};

use super::Site;
use crate::stablehlo::text::{Cursor, Dense};
use irc_ir::{Builder, DType, IndexBox, Result, Scalar, Shape, Value, ensure};

pub fn constant(site: &Site) -> Result<Value> {
    let [] = site.operands()?;
    let ty = site.declared()?;
    match site.attributes.require("value")?.dense(ty)? {
        Dense::Splat(element) => site.b.full(&ty.shape, element),
        Dense::Elements(array) => site.constant(array),
    }
}

pub fn iota(site: &Site) -> Result<Value> {
    let [] = site.operands()?;
    let ty = site.declared()?;
    site.b.iota(
        ty.dtype,
        &ty.shape,
        site.attributes.dim("iota_dimension", ty.ndim())?,
    )
}

pub fn dimension_size(site: &Site) -> Result<Value> {
    let [x] = site.operands()?;
    let shape = site.b.shape(x);
    let extent = shape[site.attributes.dim("dimension", shape.len())?];
    site.b.constant(Scalar::from_int(DType::I32, extent.into()))
}

pub fn broadcast_in_dim(site: &Site) -> Result<Value> {
    let [x] = site.operands()?;
    let ty = site.declared()?;
    site.b.broadcast_in_dims(
        x,
        &ty.shape,
        &site.attributes.dims("broadcast_dimensions", ty.ndim())?,
    )
}

pub fn reshape(site: &Site) -> Result<Value> {
    site.b
        .reshape(site.operands::<1>()?[0], &site.declared()?.shape)
}

pub fn transpose(site: &Site) -> Result<Value> {
    let [x] = site.operands()?;
    site.b.transpose(
        x,
        &site.attributes.dims("permutation", site.b.ty(x).ndim())?,
    )
}

pub fn reverse(site: &Site) -> Result<Value> {
    let [x] = site.operands()?;
    site.b
        .reverse(x, &site.attributes.dims("dimensions", site.b.ty(x).ndim())?)
}

pub fn concatenate(site: &Site) -> Result<Value> {
    let b = site.b;
    let dim = site.attributes.dim("dimension", site.declared()?.ndim())?;
    let joined = b.concat(site.args, dim)?;
    if !site.is_folding && site.args.iter().all(|&part| b.shape(part)[dim] == 1) {
        site.lowering
            .stacks
            .borrow_mut()
            .insert(joined, (dim, site.args.to_vec()));
    }
    Ok(joined)
}

pub fn slice(site: &Site) -> Result<Value> {
    let [x] = site.operands()?;
    let ty = site.b.ty(x);
    let ranges = match site.attributes.get("ranges") {
        Some(mut text) => text.list("[]", range)?,
        None => {
            let list = |name| site.attributes.ints(name, ty.ndim());
            izip!(
                list("start_indices")?,
                list("limit_indices")?,
                list("strides")?
            )
            .collect()
        }
    };
    ensure!(
        ranges.len() == ty.ndim(),
        "has {} ranges for {ty}",
        ranges.len()
    );
    for (&(start, limit, step), &extent) in izip!(&ranges, &ty.shape) {
        let fits = 0 <= start && start <= limit && limit <= extent && step > 0;
        ensure!(
            fits,
            "{start}:{limit}:{step} is not a range of the {extent} indices of {ty}"
        );
    }
    let (start, shape, step): (Shape, Shape, Shape) = ranges
        .into_iter()
        .map(|(start, limit, step)| (start, (limit - start + step - 1) / step, step))
        .multiunzip();
    site.b.strided_slice(x, &start, &shape, &step)
}

/// `start:limit` or `start:limit:step`.
fn range(text: &mut Cursor) -> Result<(i64, i64, i64)> {
    let start = text.bounded()?;
    text.expect(":")?;
    Ok((
        start,
        text.bounded()?,
        if text.eat(":") { text.bounded()? } else { 1 },
    ))
}

pub fn pad(site: &Site) -> Result<Value> {
    let [x, fill] = site.operands()?;
    let list = |name| site.attributes.ints(name, site.b.ty(x).ndim());
    let padding = izip!(
        list("edge_padding_low")?,
        list("edge_padding_high")?,
        list("interior_padding")?
    )
    .map(|(low, high, interior)| Padding {
        low,
        high,
        step: interior + 1,
    });
    padded(site.b, x, fill, &padding.collect_vec())
}

/// How one dimension is padded. A negative width cuts instead.
#[derive(Clone, Copy, PartialEq)]
pub struct Padding {
    pub low: i64,
    pub high: i64,
    /// How far apart neighbours end up.
    pub step: i64,
}

impl Padding {
    pub const NONE: Self = Self {
        low: 0,
        high: 0,
        step: 1,
    };

    /// The extent that it makes of `n`. It saturates, which the limit on an array's size then
    /// catches.
    pub fn extent(self, n: i64) -> i64 {
        dilated(n, self.step)
            .saturating_add(self.low)
            .saturating_add(self.high)
    }
}

/// The span of `n` elements that are `step` apart.
pub fn dilated(n: i64, step: i64) -> i64 {
    if n == 0 {
        0
    } else {
        (n - 1).saturating_mul(step).saturating_add(1)
    }
}

pub fn padded(b: &Builder, x: Value, fill: Value, padding: &[Padding]) -> Result<Value> {
    let ty = b.ty(x);
    let fill_ty = b.ty(fill);
    ensure!(
        fill_ty == ty.with_shape(&[]),
        "cannot pad {ty} with {fill_ty}"
    );
    ensure!(
        padding.iter().all(|padding| padding.step > 0),
        "the interior padding is negative"
    );
    let spread_shape: Shape = izip!(padding, &ty.shape)
        .map(|(padding, &n)| dilated(n, padding.step))
        .collect();
    let steps = padding.iter().map(|padding| padding.step).collect_vec();
    let background = b.broadcast(fill, &spread_shape)?;
    let shape: Shape = izip!(padding, &ty.shape)
        .map(|(padding, &n)| padding.extent(n))
        .collect();
    let filled = b.broadcast(fill, &shape)?;

    let low: Shape = padding.iter().map(|padding| padding.low).collect();
    let kept = IndexBox::at(&low, &spread_shape).intersect(&IndexBox::of_shape(&shape));
    if kept.is_empty() {
        return Ok(filled);
    }
    let spread = b.interleave(background, x, &steps)?;
    let inner = b.slice(
        spread,
        &kept.shift(&low.iter().map(|low| -low).collect_vec()),
    )?;
    if kept.shape() == shape {
        Ok(inner)
    } else {
        b.update(filled, inner, &kept.start())
    }
}
