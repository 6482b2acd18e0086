//! Ops that the `transform` pass rewrites into the other primitives. No later pass sees one.

use std::sync::Arc;

use itertools::Itertools;

use super::control::check_params;
use super::{check_sharding, only};
use crate::{ArrayType, DType, Graph, MeshAxis, Result, ScalarOp, Sharding, bail, ensure};

/// A transformation of a body, or an op that has meaning only under one. What a body captures
/// follows the operands named here, and follows its parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Transform {
    /// One axis or `None` for each operand, captures included. Results are batched on axis 0.
    Vmap {
        in_axes: Vec<Option<usize>>,
        body: Arc<Graph>,
    },
    /// Operands: `primals` values, then their tangents. Results: the body's, then their tangents.
    Jvp {
        primals: usize,
        body: Arc<Graph>,
    },
    /// Operands: `primals` values, then a cotangent for each result. Results: the body's, then one
    /// cotangent a primal.
    Vjp {
        primals: usize,
        body: Arc<Graph>,
    },
    StopGradient,
    /// The body runs on each device's block. `sizes` has each mesh axis's; a capture's spec is
    /// replicated.
    ShardMap {
        sizes: Vec<i64>,
        in_specs: Vec<Sharding>,
        out_specs: Vec<Sharding>,
        /// Whether it is an error that a result may differ along an axis that its spec omits. If
        /// not, the first device's block is taken.
        is_checked: bool,
        body: Arc<Graph>,
    },
    /// Valid only inside a `ShardMap`. Each axis comes with its size.
    Collective {
        axes: Vec<(MeshAxis, i64)>,
        kind: Collective,
    },
    HaloExchange(HaloExchange),
}

/// Communication among the devices that differ only along some mesh axes, numbered with the first
/// axis major.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// This device's number, as `i64`.
    AxisIndex,
    /// A [simple](crate::Combiner::simple) fold of all devices' operands.
    AllReduce(ScalarOp),
    /// For each device, the one whose operand it gets; `None` gives zeros.
    Permute(Vec<Option<i64>>),
    /// The operands concatenated along `dim`.
    AllGather { dim: usize },
    /// Piece `j` along `split` goes to device `j`, which joins what it gets along `concat`.
    AllToAll { split: usize, concat: usize },
}

/// Overwrites the ghost cells that each block already has with its neighbours' outermost interior
/// cells.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HaloExchange {
    pub sharding: Sharding,
    /// The rest have one entry for each dimension of the array.
    pub blocks: Vec<i64>,
    pub extents: Vec<i64>,
    pub periodic: Vec<bool>,
}

impl Transform {
    pub fn body(&self) -> Option<&Arc<Graph>> {
        match self {
            Self::Vmap { body, .. }
            | Self::Jvp { body, .. }
            | Self::Vjp { body, .. }
            | Self::ShardMap { body, .. } => Some(body),
            Self::StopGradient | Self::Collective { .. } | Self::HaloExchange(_) => None,
        }
    }

    pub(crate) fn body_mut(&mut self) -> Option<&mut Arc<Graph>> {
        match self {
            Self::Vmap { body, .. }
            | Self::Jvp { body, .. }
            | Self::Vjp { body, .. }
            | Self::ShardMap { body, .. } => Some(body),
            Self::StopGradient | Self::Collective { .. } | Self::HaloExchange(_) => None,
        }
    }

    /// The batch size of a `vmap` over `args`, and the types that its body takes.
    pub fn lane_types(
        in_axes: &[Option<usize>],
        args: &[&ArrayType],
    ) -> Result<(i64, Vec<ArrayType>)> {
        ensure!(
            in_axes.len() == args.len(),
            "has {} in_axes for {} arguments",
            in_axes.len(),
            args.len()
        );
        let mut batch = None;
        let mut lanes = args.iter().copied().cloned().collect_vec();
        for (ty, axis) in lanes.iter_mut().zip(in_axes) {
            let Some(axis) = *axis else { continue };
            ensure!(axis < ty.ndim(), "axis {axis} is out of range for {ty}");
            let size = ty.shape.remove(axis);
            let first = *batch.get_or_insert(size);
            ensure!(first == size, "the batch sizes {first} and {size} differ");
        }
        let Some(batch) = batch else {
            bail!("needs a batched argument")
        };
        Ok((batch, lanes))
    }

    /// The type of one device's block of `ty`.
    pub fn block_type(sizes: &[i64], spec: &Sharding, ty: &ArrayType) -> Result<ArrayType> {
        check_sharding(spec, ty)?;
        let mut block = ty.clone();
        for (dim, (extent, axes)) in block.shape.iter_mut().zip(&spec.0).enumerate() {
            let count: i64 = axes.iter().map(|axis| sizes[axis.0]).product();
            ensure!(
                *extent % count == 0,
                "dimension {dim} of {ty} does not divide into {count} equal blocks"
            );
            *extent /= count;
        }
        Ok(block)
    }

    pub(super) fn result_types(&self, args: &[&ArrayType]) -> Result<Vec<ArrayType>> {
        match self {
            Self::Vmap { in_axes, body } => {
                let (batch, lanes) = Self::lane_types(in_axes, args)?;
                check_params(body, &lanes.iter().collect_vec())?;
                Ok(body
                    .result_types()
                    .into_iter()
                    .update(|ty| ty.shape.insert(0, batch))
                    .collect())
            }
            Self::Jvp { primals, body } => {
                let tangents = body.param_types().into_iter().take(*primals).collect_vec();
                check_derivative("tangent", body, *primals, &tangents, args)?;
                Ok([body.result_types(), body.result_types()].concat())
            }
            Self::Vjp { primals, body } => {
                check_derivative("cotangent", body, *primals, &body.result_types(), args)?;
                Ok(body
                    .result_types()
                    .into_iter()
                    .chain(args[..*primals].iter().copied().cloned())
                    .collect())
            }
            Self::StopGradient => Ok(vec![only(args)?.clone()]),
            Self::ShardMap {
                sizes,
                in_specs,
                out_specs,
                body,
                ..
            } => {
                ensure!(
                    in_specs.len() == args.len(),
                    "has {} in_specs for {} arguments",
                    in_specs.len(),
                    args.len()
                );
                let blocks: Vec<_> = in_specs
                    .iter()
                    .zip(args)
                    .map(|(spec, ty)| Self::block_type(sizes, spec, ty))
                    .try_collect()?;
                check_params(body, &blocks.iter().collect_vec())?;
                let mut results = body.result_types();
                ensure!(
                    out_specs.len() == results.len(),
                    "has {} out_specs for {} results",
                    out_specs.len(),
                    results.len()
                );
                for (ty, spec) in results.iter_mut().zip(out_specs) {
                    check_sharding(spec, ty)?;
                    for (extent, axes) in ty.shape.iter_mut().zip(&spec.0) {
                        *extent = axes
                            .iter()
                            .fold(*extent, |n, axis| n.saturating_mul(sizes[axis.0]));
                    }
                }
                Ok(results)
            }
            Self::Collective { axes, kind } => {
                ensure!(axes.iter().all_unique(), "a mesh axis is named twice");
                Ok(vec![kind.result_type(
                    axes.iter().map(|&(_, size)| size).product(),
                    args,
                )?])
            }
            Self::HaloExchange(exchange) => Ok(vec![exchange.result_type(only(args)?)?]),
        }
    }
}

fn check_derivative(
    what: &str,
    body: &Graph,
    primals: usize,
    seeds: &[ArrayType],
    args: &[&ArrayType],
) -> Result<()> {
    let end = primals + seeds.len();
    ensure!(
        args.len() >= end,
        "takes {primals} values and {} {what}s, not {} arguments",
        seeds.len(),
        args.len()
    );
    check_params(body, &[&args[..primals], &args[end..]].concat())?;
    for (k, (wanted, given)) in seeds.iter().zip(&args[primals..]).enumerate() {
        ensure!(wanted == *given, "{what} {k} is {given}, not {wanted}");
    }
    if let Some(ty) = args[..primals].iter().find(|ty| !ty.dtype.is_inexact()) {
        bail!("cannot differentiate with respect to {ty}: an integer or bool has no derivative");
    }
    Ok(())
}

impl Collective {
    fn result_type(&self, devices: i64, args: &[&ArrayType]) -> Result<ArrayType> {
        if *self == Self::AxisIndex {
            return Ok(ArrayType::scalar(DType::I64));
        }
        let mut ty = only(args)?.clone();
        let in_range = |dim: usize| -> Result<usize> {
            ensure!(
                dim < args[0].ndim(),
                "axis {dim} is out of range for {}",
                args[0]
            );
            Ok(dim)
        };
        match *self {
            Self::AxisIndex => {}
            Self::AllReduce(op) => drop(op.result_dtype(&[ty.dtype; 2])?),
            Self::Permute(ref sources) => {
                let valid = sources.len() as i64 == devices
                    && sources.iter().flatten().all(|k| (0..devices).contains(k));
                ensure!(valid, "the sources do not name {devices} devices");
            }
            Self::AllGather { dim } => {
                ty.shape[dim] = ty.shape[in_range(dim)?].saturating_mul(devices)
            }
            Self::AllToAll { split, concat } => {
                let even = ty.shape[in_range(split)?] % devices == 0;
                ensure!(
                    even,
                    "dimension {split} of {ty} does not divide into {devices} equal pieces"
                );
                ty.shape[split] /= devices;
                ty.shape[concat] = ty.shape[in_range(concat)?].saturating_mul(devices);
            }
        }
        Ok(ty)
    }
}

impl HaloExchange {
    fn result_type(&self, ty: &ArrayType) -> Result<ArrayType> {
        check_sharding(&self.sharding, ty)?;
        let lengths = [self.blocks.len(), self.extents.len(), self.periodic.len()];
        ensure!(
            lengths == [ty.ndim(); 3],
            "needs one extent and one periodic flag for each dimension of {ty}"
        );
        for (dim, ((&n, &blocks), &extent)) in ty
            .shape
            .iter()
            .zip(&self.blocks)
            .zip(&self.extents)
            .enumerate()
        {
            ensure!(
                n % blocks == 0,
                "dimension {dim} of {ty} does not divide into {blocks} equal blocks"
            );
            let cells = n / blocks;
            ensure!(
                (0..=cells / 3).contains(&extent),
                "extent {extent} does not fit three times in the {cells} cells of a block \
                 in dimension {dim}"
            );
        }
        Ok(ty.clone())
    }
}
