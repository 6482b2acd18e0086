//! A function of the user's, which the caller of a program supplies.

use std::fmt;
use std::sync::Arc;

use itertools::{Itertools, chain};
use serde::{Deserialize, Serialize};

use super::{Block, Dimension, Routine, Rules, Signature, Transpose};
use crate::{
    ArrayType, Builder, ComplexPorts, Error, Graph, HostArray, Result, SourceLoc, Value, bail,
    ensure,
};

/// A position in the table of closures that a program is called with. Programs that differ only in
/// their closures thus share their compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClosureId(pub usize);

type Function = dyn Fn(Vec<Block>) -> Result<Vec<HostArray>> + Send + Sync;

/// An entry of that table.
#[derive(Clone)]
pub struct Closure {
    pub function: Arc<Function>,
    /// Where the user made it. Shared code has the places of whichever program was compiled.
    pub loc: SourceLoc,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Callback {
    pub closure: ClosureId,
    pub result_types: Vec<ArrayType>,
    /// The dimensions along which the results, and the arguments other than scalars, may be cut.
    pub batch: Vec<usize>,
    pub has_effect: bool,
    pub linearity: Option<Linearity>,
    /// What the closure takes and gives as one complex array, and the graph as two parts.
    pub complex: ComplexPorts,
    /// As [`Rules::derivative`] gives it. A schedule has no use for it.
    #[serde(skip)]
    pub derivative: Option<Arc<Graph>>,
}

/// Says that a callback is linear in all but its first `coefficients` arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Linearity {
    pub coefficients: usize,
    /// Takes the coefficients and the results' cotangents.
    pub transpose: ClosureId,
}

impl Callback {
    fn dimensions(&self, ty: &ArrayType) -> Vec<Dimension> {
        let dimension = |dim| {
            let batch = self.batch.iter().position(|&batch| batch == dim);
            batch.map_or(Dimension::Whole, Dimension::Batch)
        };
        (0..ty.ndim()).map(dimension).collect()
    }

    fn check_batch(&self, args: &[&ArrayType]) -> Result<()> {
        ensure!(self.batch.iter().all_unique(), "an axis is named twice");
        let mut cut = args.iter().copied().filter(|ty| ty.ndim() > 0).peekable();
        for &dim in &self.batch {
            let Some(&first) = cut.peek() else {
                bail!("blocks need an argument that is not a scalar")
            };
            for ty in chain(cut.clone(), &self.result_types) {
                ensure!(dim < ty.ndim(), "axis {dim} is out of range for {ty}");
                ensure!(
                    ty.shape[dim] == first.shape[dim],
                    "{first} and {ty} differ along axis {dim}, so their blocks would not match"
                );
            }
        }
        Ok(())
    }

    /// The types of the results that belong to these blocks of the arguments.
    fn block_types(&self, args: &[Block]) -> Vec<ArrayType> {
        let mut types = self.result_types.clone();
        if let Some(cut) = args.iter().find(|block| !block.whole.is_empty()) {
            for ty in &mut types {
                for &dim in &self.batch {
                    ty.shape[dim] = cut.place[dim].len();
                }
            }
        }
        types
    }
}

impl Rules for Callback {
    fn signature(&self, args: &[&ArrayType]) -> Result<Signature> {
        self.check_batch(args)?;
        if let Some(linearity) = self.linearity {
            let linear = &args[linearity.coefficients..];
            for ty in chain(linear.iter().copied(), &self.result_types) {
                ensure!(ty.dtype.is_inexact(), "a linear map is of floats, not {ty}");
                ensure!(
                    ty.ndim() > 0 || self.batch.is_empty(),
                    "a map on blocks cannot be linear in a scalar"
                );
            }
        }
        let results = self.result_types.iter().map(|ty| self.dimensions(ty));
        Ok(Signature {
            result_types: self.result_types.clone(),
            args: args.iter().map(|ty| self.dimensions(ty)).collect(),
            results: results.collect(),
        })
    }

    fn eval(&self, args: Vec<Block>, closures: &[Closure]) -> Result<Vec<HostArray>> {
        let Some(Closure { function, loc }) = closures.get(self.closure.0) else {
            bail!("the program calls a closure, and was given none")
        };
        let wanted = join(self.block_types(&args), &self.complex.outputs, |re, _| {
            re.with_dtype(re.dtype.complex().expect("it is a part"))
        });
        let args = join(args, &self.complex.inputs, |re, im| Block {
            data: HostArray::from_parts(&re.data, &im.data),
            ..re
        });
        let checked = |results: Vec<HostArray>| {
            let types = || results.iter().map(HostArray::ty);
            ensure!(
                types().eq(&wanted),
                "the closure gave ({}), not ({})",
                types().join(", "),
                wanted.iter().join(", ")
            );
            Ok(results.into_iter().flat_map(real_arrays).collect())
        };
        let results = function(args).and_then(checked);
        results.map_err(|error: Error| error.context("callback").at(loc))
    }

    fn skips_idle_lanes(&self) -> bool {
        true
    }

    fn has_effect(&self) -> bool {
        self.has_effect
    }

    fn derivative(&self, _: &[&ArrayType]) -> Result<Option<Arc<Graph>>> {
        Ok(self.derivative.clone())
    }

    fn transpose(&self, args: &[&ArrayType]) -> Result<Option<Transpose>> {
        let Some(linearity) = self.linearity else {
            return Ok(None);
        };
        let (coefficients, linear) = args.split_at(linearity.coefficients);
        let inputs = &self.complex.inputs;
        let joined = join(coefficients.to_vec(), inputs, |re, _| re);
        let (fixed, varying) = inputs.split_at_checked(joined.len()).unwrap_or_default();
        let transposed = Self {
            complex: ComplexPorts {
                inputs: [fixed, &self.complex.outputs].concat(),
                outputs: varying.to_vec(),
            },
            closure: linearity.transpose,
            result_types: linear.iter().copied().cloned().collect(),
            linearity: Some(Linearity {
                transpose: self.closure,
                ..linearity
            }),
            derivative: None,
            ..self.clone()
        };
        let b = Builder::new();
        let mut params: Vec<_> = chain(coefficients.iter().copied(), &self.result_types)
            .map(|ty| b.param(ty.clone()))
            .try_collect()?;
        // The closure does not conjugate, as the transpose of a map on the parts does.
        conjugate(&b, &mut params[coefficients.len()..], &self.complex.outputs)?;
        let mut results = b.call(Routine::Callback(transposed), &params)?;
        conjugate(&b, &mut results, varying)?;
        Ok(Some(Transpose {
            coefficients: linearity.coefficients,
            graph: b.finish(&results)?,
        }))
    }
}

/// Makes one item of each two that are flagged as a pair.
fn join<T>(items: Vec<T>, are_pairs: &[bool], pair: impl Fn(T, T) -> T) -> Vec<T> {
    let mut are_pairs = are_pairs.iter();
    let joined = items.into_iter().batching(|rest| match are_pairs.next() {
        Some(true) => Some(pair(rest.next()?, rest.next()?)),
        _ => rest.next(),
    });
    joined.collect()
}

/// The array if it is real, or else its parts.
fn real_arrays(array: HostArray) -> Vec<HostArray> {
    if array.ty().dtype.is_complex() {
        array.parts().into()
    } else {
        vec![array]
    }
}

/// Negates the second of each two values that are flagged as a pair.
fn conjugate(b: &Builder, values: &mut [Value], are_pairs: &[bool]) -> Result<()> {
    let mut position = 0;
    for &is_pair in are_pairs {
        if is_pair {
            position += 1;
            values[position] = b.neg(values[position])?;
        }
        position += 1;
    }
    Ok(())
}

impl fmt::Display for Callback {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("callback")
    }
}
