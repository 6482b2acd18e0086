//! The sorts.

use itertools::Itertools;

use super::{Closure, Desugarer, dim};
use irc_ir::routine::Direction;
use irc_ir::{ArrayType, Builder, DType, Result, Value, ensure};

/// Sorts all of `arrays` by the first `keys` of them.
pub fn sort(
    b: &Builder,
    arrays: &[Value],
    axis: i64,
    keys: i64,
    descending: Option<bool>,
) -> Result<Vec<Value>> {
    ensure!(
        (1..=arrays.len() as i64).contains(&keys),
        "keys is {keys}, but must be from 1 to {}, the number of arguments",
        arrays.len()
    );
    let direction = Direction::descending_if(descending == Some(true));
    let keys = arrays[..keys as usize].iter().map(|&key| (key, direction));
    let ty = b.ty(arrays[0]);
    let dim = dim(&ty, axis)?;
    b.sort(&keys.collect_vec(), arrays, dim, ty.shape[dim])
}

/// Each of `keys` settles the ties of those before it.
pub fn argsort(b: &Builder, keys: &[Value], axis: i64, descending: Option<bool>) -> Result<Value> {
    let direction = Direction::descending_if(descending == Some(true));
    let ty = b.ty(keys[0]);
    let dim = dim(&ty, axis)?;
    let positions = b.iota(DType::I64, &ty.shape, dim)?;
    let keys = keys.iter().map(|&key| (key, direction)).collect_vec();
    Ok(b.sort(&keys, &[positions], dim, ty.shape[dim])?[0])
}

impl Desugarer {
    pub(super) fn sort_by(&self, arrays: &[Value], axis: i64, body: Closure) -> Result<Vec<Value>> {
        let b = &self.b;
        let ty = b.ty(arrays[0]);
        let dim = dim(&ty, axis)?;
        let scalar = |&x: &Value| ArrayType::scalar(b.ty(x).dtype);
        let side = arrays.iter().map(scalar).collect_vec();
        let comparator = self.body(&[&side[..], &side].concat(), body)?;
        b.sort_by(&comparator, arrays, dim, ty.shape[dim])
    }
}
