//! The step of a call, and the exchanges that bring its operands' blocks together.

use irc_ir::schedule::{Action, ArrayId, Call};
use irc_ir::{NodeId, op};
use itertools::{Itertools, chain, izip};

use super::BlockBuilder;

impl BlockBuilder<'_> {
    /// Returns the arrays of the node's results.
    pub(super) fn call(&mut self, id: NodeId, op: &op::Call) -> Vec<ArrayId> {
        let graph = self.graph;
        let node = graph.node(id);
        let types = node.operands.iter().map(|&x| graph.ty(x)).collect_vec();
        let values = chain(node.operands.iter().copied(), graph.values(id));
        let shardings = values.filter_map(|x| graph.sharding(x)).collect_vec();
        let cuts = op
            .partitions(&self.schedule.mesh, &types, &shardings)
            .expect("the node has been checked");

        let inputs = self.arrays_as(&node.operands, &cuts.operands);
        let outputs = izip!(&node.types, cuts.results)
            .map(|(ty, cuts)| self.declare(ty.dtype, cuts))
            .collect_vec();
        self.push(Action::Call(Call {
            op: op.clone(),
            domain: cuts.domain,
            inputs,
            outputs: outputs.clone(),
        }));
        outputs
    }
}
