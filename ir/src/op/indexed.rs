//! Primitives whose indices are known only at run time. Each is the other's transpose.
//!
//! Both walk a *domain*: a gather's result, or a scatter's updates. Every run-time index is an
//! `i64` array of the domain's shape, usually a broadcast view, which costs nothing once fused.
//! Clamping is left to ops in front.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{ArrayType, Combiner, DType, Result, Shape, ensure};

/// How one dimension of the indexed array is addressed from the domain's index `i`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Subscript {
    /// `i[dim]`, of the same extent: a batch dimension.
    Aligned(usize),
    /// `index[i]`, from the next index operand.
    Indexed,
    /// `index[i] + i[dim]`, wrapping on overflow: a window that starts at the next index operand.
    Window(usize),
}

impl Subscript {
    pub fn takes_index(self) -> bool {
        !matches!(self, Subscript::Aligned(_))
    }

    pub fn dim(self) -> Option<usize> {
        match self {
            Subscript::Aligned(dim) | Subscript::Window(dim) => Some(dim),
            Subscript::Indexed => None,
        }
    }
}

/// Operands: the array, then the indices. An element out of range reads as zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gather {
    pub shape: Shape,
    pub subscripts: Vec<Subscript>,
}

impl Gather {
    pub(super) fn result_type(&self, args: &[&ArrayType]) -> Result<ArrayType> {
        ensure!(!args.is_empty(), "takes an array");
        check_subscripts(&self.subscripts, args[0], &self.shape, &args[1..])?;
        Ok(args[0].with_shape(&self.shape))
    }
}

/// Operands: the array, the updates, then the indices. An update out of range is dropped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scatter {
    pub subscripts: Vec<Subscript>,
    /// Merges the old element (left) with the update (right); its identity is not used. `None`
    /// overwrites, and the last update in row-major order wins.
    pub combiner: Option<Combiner>,
    /// A promise that no two updates land on one element.
    pub unique: bool,
}

impl Scatter {
    pub(super) fn result_type(&self, args: &[&ArrayType]) -> Result<ArrayType> {
        ensure!(args.len() >= 2, "takes an array and updates");
        ensure!(
            args[0].dtype == args[1].dtype,
            "the dtypes of {} and {} differ",
            args[0],
            args[1]
        );
        check_subscripts(&self.subscripts, args[0], &args[1].shape, &args[2..])?;
        self.combiner
            .iter()
            .try_for_each(|combiner| combiner.check(&[args[0].dtype]))?;
        Ok(args[0].clone())
    }
}

fn check_subscripts(
    subscripts: &[Subscript],
    array: &ArrayType,
    domain: &[i64],
    indices: &[&ArrayType],
) -> Result<()> {
    let index = ArrayType::new(DType::I64, domain);
    let wanted = subscripts
        .iter()
        .filter(|subscript| subscript.takes_index())
        .count();
    ensure!(
        indices.len() == wanted && indices.iter().all(|ty| **ty == index),
        "takes {wanted} indices of {index}"
    );
    let fits = |(subscript, extent): (&Subscript, &i64)| match *subscript {
        Subscript::Aligned(dim) => domain.get(dim) == Some(extent),
        Subscript::Window(dim) => dim < domain.len(),
        Subscript::Indexed => true,
    };
    let valid = subscripts.len() == array.ndim()
        && subscripts.iter().zip(&array.shape).all(fits)
        && subscripts
            .iter()
            .filter_map(|subscript| subscript.dim())
            .all_unique();
    ensure!(valid, "{subscripts:?} do not index {array} from {domain:?}");
    Ok(())
}
