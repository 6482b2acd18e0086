//! Primitives that fold along whole dimensions. Both take a tuple of arrays of one shape.

use itertools::Itertools;

use super::common_shape;
use crate::{ArrayType, Combiner, Result, Shape, ensure};

/// Folds `dims` away. A matrix product is the sum of a product of two views.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reduce {
    /// In increasing order.
    pub dims: Vec<usize>,
    pub combiner: Combiner,
}

impl Reduce {
    /// The dimensions of an operand with `ndim` that the result keeps.
    pub fn kept(&self, ndim: usize) -> impl Iterator<Item = usize> + Clone {
        (0..ndim).filter(|dim| !self.dims.contains(dim))
    }

    pub(super) fn result_types(&self, args: &[&ArrayType]) -> Result<Vec<ArrayType>> {
        let shape = folded_shape(args, &self.dims, &self.combiner)?;
        let kept: Shape = self.kept(shape.len()).map(|dim| shape[dim]).collect();
        Ok(args.iter().map(|ty| ty.with_shape(&kept)).collect())
    }
}

/// The inclusive running fold along `dim`, from its end if `reverse`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub dim: usize,
    pub reverse: bool,
    pub combiner: Combiner,
}

impl Scan {
    pub(super) fn result_types(&self, args: &[&ArrayType]) -> Result<Vec<ArrayType>> {
        folded_shape(args, &[self.dim], &self.combiner)?;
        Ok(args.iter().copied().cloned().collect())
    }
}

fn folded_shape<'a>(
    args: &[&'a ArrayType],
    dims: &[usize],
    combiner: &Combiner,
) -> Result<&'a Shape> {
    let shape = common_shape(args)?;
    let valid = dims.is_sorted_by(|a, b| a < b) && dims.iter().all(|&dim| dim < shape.len());
    ensure!(valid, "{dims:?} are not increasing axes of {}", args[0]);
    combiner.check(&args.iter().map(|ty| ty.dtype).collect_vec())?;
    Ok(shape)
}
