//! A kernel with the arrays that it runs on.

use serde::{Deserialize, Serialize};

use super::{Access, ArrayId, KernelId, Margins, OperandId, Relay};
use crate::{IndexBox, Partition};

/// A kernel, run by each device on its part of `domain`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub kernel: KernelId,
    pub domain: Partition,
    /// The part of the domain to compute: all of it, unless a few elements of an array are updated
    /// in place.
    pub region: IndexBox,
    /// An input that stays split although it is indexed at run time: each device reads what it
    /// owns, and zero elsewhere.
    pub owner_masked: Option<ArrayId>,
    /// Set if the device also computes ghost cells.
    pub overlap: Option<Overlap>,
    /// Set if an update at run-time indices also lands in ghost cells. Its dimensions are those of
    /// the updated array, and only the shifted ones count.
    pub landing: Option<Overlap>,
    /// Set if it is a recurrence along a dimension that is split.
    pub relay: Option<Box<Relay>>,
    /// The kernel's loaded operands.
    pub inputs: Vec<ArrayId>,
    /// The kernel's stored operands.
    pub outputs: Vec<Output>,
}

impl Launch {
    /// A plain one, over all of `domain`.
    pub fn new(
        kernel: KernelId,
        domain: Partition,
        inputs: Vec<ArrayId>,
        outputs: Vec<Output>,
    ) -> Self {
        Self {
            kernel,
            region: domain.bounds(),
            domain,
            owner_masked: None,
            overlap: None,
            landing: None,
            relay: None,
            inputs,
            outputs,
        }
    }
}

/// How far beyond its own part of the domain a device computes, in place of an exchange.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlap {
    pub margins: Margins,
    /// Added to the margins for each step of the round that is still to come.
    pub growth: Margins,
    /// For each dimension, whether the margins wrap around the domain rather than stop at its ends.
    pub periodic: Vec<bool>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Output {
    pub array: ArrayId,
    pub buffer: Buffering,
}

/// Where a launch's output gets its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Buffering {
    Fresh,
    /// Fresh, with dimension 0 counting the parts of a reduction: the kernel's index 0 is the
    /// device's first part.
    Partial,
    /// That of an input at its last use, unless someone else still holds it.
    Reuse(ArrayId),
    /// It starts as this array, of which it is a copy only if someone else still needs the
    /// original.
    Update(ArrayId),
}

impl Launch {
    pub fn operand(&self, operand: OperandId) -> ArrayId {
        match operand {
            OperandId::Loaded(position) => self.inputs[position],
            OperandId::Stored(position) => self.outputs[position].array,
        }
    }

    /// The array of each of the kernel's operands: the loaded ones, then the stored ones.
    pub fn operands(&self) -> impl Iterator<Item = ArrayId> + Clone {
        let stored = self.outputs.iter().map(|output| output.array);
        self.inputs.iter().copied().chain(stored)
    }

    /// Whether each device makes this load only from what it owns.
    pub fn is_owner_masked(&self, load: &Access) -> bool {
        self.owner_masked == Some(self.operand(load.operand)) && !load.shifts.is_empty()
    }

    /// The array that it updates in place. Such a launch has no other output.
    pub fn updated(&self) -> Option<ArrayId> {
        match self.outputs.first()?.buffer {
            Buffering::Update(base) => Some(base),
            Buffering::Fresh | Buffering::Partial | Buffering::Reuse(_) => None,
        }
    }
}
