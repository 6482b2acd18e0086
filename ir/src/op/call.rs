//! The call of a routine.

use std::fmt;

use itertools::{Itertools, chain, izip};
use serde::{Deserialize, Serialize};

use super::check_scalar;
use crate::routine::{Dimension, Routine, Signature};
use crate::{
    ArrayType, Cut, DType, Mesh, MeshAxis, Partition, Result, Shape, Sharding, TOKEN, ensure,
};

/// Applies a routine once for each of a grid of lanes, in row-major order.
///
/// Operands: the routine's arguments, the mask if there is one, and a token if the routine has an
/// effect. Results: the routine's, then the next token. All but the tokens have a leading dimension
/// for each axis of the grid. An operand that the lanes along an axis share has extent 1 there.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub routine: Routine,
    pub lanes: Vec<LaneAxis>,
    /// Whether there is a `bool` for each lane. A lane where it is false is skipped, and has zeros
    /// for results.
    pub is_masked: bool,
}

/// An axis that `vmap` or `shard_map` has added to a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LaneAxis {
    pub size: i64,
    /// Set if the lanes are the devices along this mesh axis.
    pub devices: Option<MeshAxis>,
}

/// The operands of a [`Call`], or anything that there is one of for each.
pub struct CallOperands<'a, T> {
    pub args: &'a [T],
    pub mask: Option<&'a T>,
    pub token: Option<&'a T>,
}

/// How the work of a call is cut: the partitions that its operands and results must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CallPartitions {
    /// A dimension for each of the call's batch dimensions, which start with the axes of its lanes.
    pub domain: Partition,
    pub operands: Vec<Partition>,
    pub results: Vec<Partition>,
}

impl Call {
    /// One application.
    pub fn new(routine: Routine) -> Self {
        Self {
            routine,
            lanes: Vec::new(),
            is_masked: false,
        }
    }

    /// # Panics
    /// If the mask or the token is missing.
    pub fn operands<'a, T>(&self, all: &'a [T]) -> CallOperands<'a, T> {
        let (rest, token) = all.split_at(all.len() - usize::from(self.routine.has_effect()));
        let (args, mask) = rest.split_at(rest.len() - usize::from(self.is_masked));
        CallOperands {
            args,
            mask: mask.first(),
            token: token.first(),
        }
    }

    /// What one lane sees of an array.
    pub fn lane_type(&self, ty: &ArrayType) -> ArrayType {
        ty.with_shape(&ty.shape[self.lanes.len()..])
    }

    /// The routine's signature, extended to all operands and results. The axes of the lanes are the
    /// first batch dimensions.
    pub fn signature(&self, operands: &[&ArrayType]) -> Result<Signature> {
        self.check_operands(operands)?;
        let CallOperands { args, mask, token } = self.operands(operands);
        let lane_types = args.iter().map(|ty| self.lane_type(ty)).collect_vec();
        let own = self.routine.signature(&lane_types.iter().collect_vec())?;

        let sizes = self.lanes.iter().map(|axis| axis.size);
        let with_lanes =
            |ty: &ArrayType| ty.with_shape(&chain(sizes.clone(), ty.shape.clone()).collect_vec());
        let result_types = own.result_types.iter().map(with_lanes).collect_vec();
        let extend = |(ty, own): (&ArrayType, &Vec<Dimension>)| self.dimensions(ty, own);
        let mut signature = Signature {
            args: izip!(args.iter().copied(), &own.args).map(extend).collect(),
            results: izip!(&result_types, &own.results).map(extend).collect(),
            result_types,
        };
        signature
            .args
            .extend(mask.map(|ty| self.dimensions(ty, &[])));
        if token.is_some() {
            signature.args.push(Vec::new());
            signature.results.push(Vec::new());
            signature.result_types.push(ArrayType::scalar(TOKEN));
        }
        Ok(signature)
    }

    fn check_operands(&self, operands: &[&ArrayType]) -> Result<()> {
        let added = usize::from(self.is_masked) + usize::from(self.routine.has_effect());
        ensure!(operands.len() >= added, "lacks its mask or its token");
        let may_be_masked = self.routine.skips_idle_lanes();
        ensure!(may_be_masked || !self.is_masked, "takes no mask");
        let CallOperands { args, mask, token } = self.operands(operands);
        for ty in chain(args, mask) {
            let mut extents = izip!(&self.lanes, &ty.shape);
            let fits = ty.ndim() >= self.lanes.len()
                && extents.all(|(axis, &extent)| extent == axis.size || extent == 1);
            ensure!(fits, "{ty} does not fit the lanes");
        }
        if let Some(mask) = mask {
            check_scalar("a lane's mask", Some(&self.lane_type(mask)), DType::Bool)?;
        }
        token.map_or(Ok(()), |token| {
            check_scalar("the token", Some(token), TOKEN)
        })
    }

    /// The dimensions of an array of type `ty`, of which the routine's `own` are the last.
    fn dimensions(&self, ty: &ArrayType, own: &[Dimension]) -> Vec<Dimension> {
        let leading = izip!(0.., &self.lanes, &ty.shape).map(|(number, axis, &extent)| {
            if extent == axis.size {
                Dimension::Batch(number)
            } else {
                Dimension::Whole
            }
        });
        let own = own.iter().map(|&dimension| match dimension {
            Dimension::Batch(number) => Dimension::Batch(self.lanes.len() + number),
            Dimension::Whole => Dimension::Whole,
        });
        chain(leading, own).collect()
    }

    /// Whether the sharding of an array may split this batch dimension. The lanes of an effect run
    /// in order, and so on one device.
    pub fn is_free(&self, batch: usize) -> bool {
        self.lanes
            .get(batch)
            .is_none_or(|axis| axis.devices.is_none() && !self.routine.has_effect())
    }

    /// Cuts each batch dimension as the first array to split it does, and further where a later one
    /// does. There is a sharding for each operand, then one for each result.
    pub fn partitions(
        &self,
        mesh: &Mesh,
        operands: &[&ArrayType],
        shardings: &[&Sharding],
    ) -> Result<CallPartitions> {
        let signature = self.signature(operands)?;
        let types = chain(operands.iter().copied(), &signature.result_types);
        let arrays = izip!(types, chain(&signature.args, &signature.results)).collect_vec();

        let lane_cut = |axis: &LaneAxis| Cut::new(mesh, axis.size, axis.devices.as_slice());
        let mut cuts = self.lanes.iter().map(lane_cut).collect_vec();
        for (&(ty, dimensions), sharding) in izip!(&arrays, shardings) {
            for (dimension, &extent, axes) in izip!(dimensions, &ty.shape, &sharding.0) {
                let &Dimension::Batch(batch) = dimension else {
                    continue;
                };
                cuts.resize(cuts.len().max(batch + 1), Cut::whole(0));
                let is_taken = |axis| cuts.iter().any(|cut| cut.axes.contains(axis));
                let offered = Cut::new(mesh, extent, axes).axes;
                let held = &cuts[batch].axes;
                if let Some(further) = offered.strip_prefix(&held[..])
                    && self.is_free(batch)
                {
                    let further = further.iter().take_while(|axis| !is_taken(axis));
                    let axes = chain(held, further).copied().collect_vec();
                    cuts[batch] = Cut::new(mesh, extent, &axes);
                }
            }
        }
        self.partitions_over(Partition(cuts), operands)
    }

    /// The partitions that go with a `domain`.
    pub fn partitions_over(
        &self,
        domain: Partition,
        operands: &[&ArrayType],
    ) -> Result<CallPartitions> {
        let signature = self.signature(operands)?;
        let partition = |(ty, dimensions): (&ArrayType, &Vec<Dimension>)| -> Result<Partition> {
            let cut = |(&dimension, &extent)| match dimension {
                Dimension::Whole => Some(Cut::whole(extent)),
                Dimension::Batch(batch) => domain.0.get(batch).cloned(),
            };
            let cuts = izip!(dimensions, &ty.shape).map_while(cut);
            let partition = Partition(cuts.collect());
            ensure!(partition.shape() == ty.shape, "{ty} does not fit the batch");
            Ok(partition)
        };
        let operands = izip!(operands.iter().copied(), &signature.args);
        let results = izip!(&signature.result_types, &signature.results);
        Ok(CallPartitions {
            operands: operands.map(partition).try_collect()?,
            results: results.map(partition).try_collect()?,
            domain,
        })
    }

    /// The extents of the grid of lanes.
    pub fn lane_shape(&self) -> Shape {
        self.lanes.iter().map(|axis| axis.size).collect()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", &*self.routine)?;
        if !self.lanes.is_empty() {
            write!(f, " lanes={:?}", self.lane_shape())?;
        }
        if self.is_masked {
            f.write_str(" masked")?;
        }
        Ok(())
    }
}
