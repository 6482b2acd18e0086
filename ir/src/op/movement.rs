//! Primitives that move elements to places known at compile time.

use itertools::Itertools;

use crate::{ArrayType, IndexBox, IndexMap, Interval, Result, Shape, ensure};

/// `result[i] = operand[map(i)]`: a slice, transpose, broadcast, reversal, diagonal, roll or
/// periodic pad.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub shape: Shape,
    pub map: IndexMap,
}

impl View {
    pub(super) fn result_type(&self, operand: &ArrayType) -> Result<ArrayType> {
        let result = operand.with_shape(&self.shape);
        result.check()?;
        ensure!(
            self.map.len() == operand.ndim(),
            "{} does not index {operand}",
            self.map
        );
        for (index, &extent) in self.map.iter().zip(&operand.shape) {
            ensure!(
                index.dim.is_none_or(|dim| dim < result.ndim()),
                "{index} is not an index of {result}"
            );
            let inside = match index.period {
                Some(period) => period == extent && period > 0,
                None => {
                    result.is_empty()
                        || Interval::new(0, extent).covers(index.image(&result.bounds()))
                }
            };
            ensure!(
                inside,
                "{} reads outside {operand} to make {result}",
                self.map
            );
        }
        Ok(result)
    }
}

/// The operands laid on boxes of the result, each over those before it: a concatenation, a constant
/// pad or an update.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Overlay {
    pub shape: Shape,
    /// One an operand, of its shape. Together they cover the result.
    pub boxes: Vec<IndexBox>,
}

impl Overlay {
    /// The parts of operand `k`'s box that no later operand hides.
    pub fn visible(&self, k: usize) -> Vec<IndexBox> {
        self.boxes[k].subtract_all(&self.boxes[k + 1..])
    }

    pub(super) fn result_type(&self, args: &[&ArrayType]) -> Result<ArrayType> {
        ensure!(
            !args.is_empty() && args.len() == self.boxes.len(),
            "takes one argument a box, and at least one"
        );
        ensure!(
            args.iter().map(|ty| ty.dtype).all_equal(),
            "the dtypes of {} differ",
            args.iter().join(" and ")
        );
        let result = args[0].with_shape(&self.shape);
        result.check()?;
        for (ty, place) in args.iter().zip(&self.boxes) {
            let fits = place.len() == result.ndim()
                && place.shape() == ty.shape
                && result.bounds().covers(place);
            ensure!(fits, "{ty} does not fit at {place} in {result}");
        }
        ensure!(
            result.bounds().subtract_all(&self.boxes).is_empty(),
            "the operands do not cover {result}"
        );
        Ok(result)
    }
}

pub(super) fn reshaped(operand: &ArrayType, shape: &[i64]) -> Result<ArrayType> {
    let result = operand.with_shape(shape);
    result.check()?;
    ensure!(
        result.len() == operand.len(),
        "{operand} has {} elements but {result} has {}",
        operand.len(),
        result.len()
    );
    Ok(result)
}
