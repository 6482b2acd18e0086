//! Sorts, and the searches for the greatest few.

use itertools::Itertools;

use super::elementwise::total_order;
use super::{Site, control};
use irc_ir::{ArrayType, Body, DType, Result, Value, bail, ensure};

/// It is stable whether or not it is asked to be.
pub fn sort(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let [region] = site.regions()?;
    let Some(ty) = site.args.first().map(|&x| b.ty(x)) else {
        bail!("takes at least 1 operand")
    };
    let axis = site.attributes.int_or("dimension", -1)?;
    let ndim = ty.ndim() as i64;
    ensure!(
        (-ndim..ndim).contains(&axis),
        "dimension {axis} is out of range for {ty}"
    );
    let dim = axis.rem_euclid(ndim) as usize;
    let comparator = comparator(site, site.args, |args| site.inline(region, args))?;
    b.sort_by(&comparator, site.args, dim, ty.shape[dim])
}

/// Floats are in their total order, as they are in XLA.
pub fn top_k(site: &Site) -> Result<Vec<Value>> {
    let b = site.b;
    let [x] = site.operands()?;
    let ty = b.ty(x);
    ensure!(ty.ndim() > 0, "takes an array, not {ty}");
    ensure!(!ty.dtype.is_complex(), "takes real numbers, not {ty}");
    let mut keys = match ty.dtype.is_float() {
        true => total_order(b, x)?,
        false => x,
    };
    if site.attributes.get("largest").is_some() && !site.attributes.is_true("largest") {
        keys = b.not(keys)?;
    }
    b.top_k(
        keys,
        x,
        ty.ndim() - 1,
        site.attributes.int("k")?,
        DType::I32,
    )
}

/// The exact answer, which has any recall that is asked for. The arrays are followed by as many
/// initial values, for which that has no use.
pub fn approximate_top_k(site: &Site) -> Result<Vec<Value>> {
    let arrays = &site.args[..site.args.len() / 2];
    let Some(result) = site.op.types.first() else {
        bail!("has no results")
    };
    let dim = site.attributes.dim("reduction_dim", result.ndim())?;
    let compare = |args: &[Value]| control::call(&Site { args, ..*site });
    let comparator = comparator(site, arrays, compare)?;
    site.b.sort_by(&comparator, arrays, dim, result.shape[dim])
}

/// `compare` takes the two sides of the first of `arrays`, then those of the next.
fn comparator(
    site: &Site,
    arrays: &[Value],
    compare: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
) -> Result<Body> {
    let scalar = |&x: &Value| ArrayType::scalar(site.b.ty(x).dtype);
    let side = arrays.iter().map(scalar).collect_vec();
    site.b.body(&[&side[..], &side].concat(), |params| {
        let (left, right) = params.split_at(arrays.len());
        compare(&left.iter().interleave(right).copied().collect_vec())
    })
}
