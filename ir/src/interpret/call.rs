//! The reference value of a call, which devices also use where they have nothing better.

use itertools::{Itertools, izip};

use super::position;
use crate::op::{Call, CallOperands};
use crate::routine::{Block, Closure};
use crate::{ArrayType, HostArray, IndexBox, Result, Scalar, Shape, TOKEN, ensure};

impl Call {
    /// Runs the `lanes`, on the blocks of the operands that belong to them. `types` are those of
    /// the results' blocks.
    pub fn eval(
        &self,
        lanes: &IndexBox,
        mut operands: Vec<Block>,
        types: &[ArrayType],
        closures: &[Closure],
    ) -> Result<Vec<HostArray>> {
        let token = self
            .routine
            .has_effect()
            .then(|| Scalar::zero(TOKEN).into());
        let types = &types[..types.len() - usize::from(token.is_some())];
        let mut results = if self.lanes.is_empty() && !self.is_masked {
            operands.truncate(self.operands(&operands).args.len());
            self.apply(operands, types, closures)?
        } else {
            self.eval_lanes(lanes, &operands, types, closures)?
        };
        results.extend(token);
        Ok(results)
    }

    fn apply(
        &self,
        args: Vec<Block>,
        types: &[ArrayType],
        closures: &[Closure],
    ) -> Result<Vec<HostArray>> {
        let results = self.routine.eval(args, closures)?;
        let are_declared = results.iter().map(HostArray::ty).eq(types);
        ensure!(are_declared, Internal: "{self} gave other types than it declares");
        Ok(results)
    }

    fn eval_lanes(
        &self,
        lanes: &IndexBox,
        operands: &[Block],
        types: &[ArrayType],
        closures: &[Closure],
    ) -> Result<Vec<HostArray>> {
        let CallOperands { args, mask, .. } = self.operands(operands);
        let lane_types = types.iter().map(|ty| self.lane_type(ty)).collect_vec();
        let mut bytes = vec![Vec::new(); types.len()];
        for lane in lanes.points() {
            if mask.is_some_and(|mask| lane_of(mask, &lane).data.get(0).bits() == 0) {
                for (bytes, ty) in izip!(&mut bytes, &lane_types) {
                    bytes.resize(bytes.len() + ty.bytes() as usize, 0);
                }
                continue;
            }
            let args = args.iter().map(|arg| lane_of(arg, &lane)).collect();
            let results = self.apply(args, &lane_types, closures)?;
            for (bytes, result) in izip!(&mut bytes, results) {
                bytes.extend_from_slice(result.bytes());
            }
        }
        let results = izip!(types, bytes).map(|(ty, all)| HostArray::from_bytes(ty.clone(), all));
        Ok(results.collect())
    }
}

/// What one lane has of an operand.
fn lane_of(block: &Block, lane: &[i64]) -> Block {
    let ty = block.data.ty();
    let (leading, own) = ty.shape.split_at(lane.len());
    let within = |(dim, &index): (usize, &i64)| match block.whole[dim] {
        1 => 0,
        _ => index - block.place[dim].lo,
    };
    let index: Shape = lane.iter().enumerate().map(within).collect();
    let ty = ty.with_shape(own);
    let size = ty.bytes() as usize;
    let bytes = &block.data.bytes()[position(leading, &index) * size..][..size];
    Block {
        data: HostArray::from_bytes(ty, bytes.to_vec()),
        place: block.place[lane.len()..].iter().copied().collect(),
        whole: block.whole[lane.len()..].into(),
    }
}
