//! A step that runs a routine.

use serde::{Deserialize, Serialize};

use super::{ArrayId, Placement, Schedule};
use crate::{Partition, Result, ensure, op};

/// Each device applies a routine to its own blocks of the inputs. Nothing crosses devices, so a
/// dimension that the routine needs whole is not split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    pub op: op::Call,
    /// How its batch dimensions are cut, as [`op::CallPartitions`] has them.
    pub domain: Partition,
    pub inputs: Vec<ArrayId>,
    pub outputs: Vec<ArrayId>,
}

impl Call {
    /// The input whose buffer the output in this position may take, at the input's last use.
    pub fn overwritable(&self, schedule: &Schedule, position: usize) -> Option<ArrayId> {
        let &input = self.inputs.get(position)?;
        let readings = self.inputs.iter().filter(|&&other| other == input);
        let suits = self.op.routine.works_in_place()
            && readings.count() == 1
            && schedule.array(input) == schedule.array(self.outputs[position]);
        suits.then_some(input)
    }

    /// Checks that the arrays have the routine's types, and are cut as the domain is.
    pub(super) fn check(&self, schedule: &Schedule) -> Result<()> {
        let types = |arrays: &[ArrayId]| -> Vec<_> {
            let decls = arrays.iter().map(|&array| schedule.array(array));
            decls.map(|decl| &decl.ty).collect()
        };
        let inputs = types(&self.inputs);
        let declared = self.op.signature(&inputs)?.result_types;
        ensure!(
            declared.iter().eq(types(&self.outputs)),
            "its outputs do not have the routine's types"
        );
        let lanes = self.op.lane_shape();
        ensure!(
            self.domain.shape().starts_with(&lanes),
            "its domain does not start with its lanes"
        );
        let cuts = self.op.partitions_over(self.domain.clone(), &inputs)?;
        let arrays = self.inputs.iter().chain(&self.outputs);
        for (&array, wanted) in arrays.zip(cuts.operands.into_iter().chain(cuts.results)) {
            ensure!(
                schedule.array(array).placement == Placement::Owned(wanted),
                "{array} is not cut as the call's domain is"
            );
        }
        Ok(())
    }
}
