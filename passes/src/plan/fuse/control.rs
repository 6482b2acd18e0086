//! The steps of loops and branches. The state of each keeps one partition throughout.

use irc_ir::op::{If, Repeat, While};
use irc_ir::schedule::{Action, ArrayId, Count};
use irc_ir::{Graph, Node, NodeId, Op, Partition, ValueId};
use itertools::{Itertools, izip};

use super::{BlockBuilder, fixed_count, history, partition_of};

impl BlockBuilder<'_> {
    /// Returns the arrays of the node's results.
    pub(super) fn control_flow(&mut self, id: NodeId) -> Vec<ArrayId> {
        let node = self.graph.node(id);
        let cuts = self.partitions(&self.graph.values(id).collect_vec());
        let results = izip!(&node.types, &cuts)
            .map(|(ty, cuts)| self.declare(ty.dtype, cuts.clone()))
            .collect_vec();
        let action = match &node.op {
            Op::Repeat(repeat) => self.repeat(node, repeat, &cuts, results.clone()),
            Op::While(looped) => self.repeat_while(node, looped, &cuts, results.clone()),
            Op::If(branch) => self.branch(node, branch, &cuts, results.clone()),
            op => unreachable!("{op:?} belongs in a kernel"),
        };
        self.push(action);
        results
    }

    fn repeat(
        &mut self,
        node: &Node,
        repeat: &Repeat,
        cuts: &[Partition],
        results: Vec<ArrayId>,
    ) -> Action {
        let count = match fixed_count(self.graph, node) {
            Some(count) => Count::Fixed(count),
            None => Count::Array(self.arrays[&node.operands[0]]),
        };
        let initial = |(k, cuts)| {
            if history::overwrites(self.graph, node, k) {
                self.blank(node.types[k - 1].dtype, cuts)
            } else {
                self.array_as(node.operands[k], cuts)
            }
        };
        let state = izip!(1.., cuts).map(initial).collect();
        let outer = self.invariants(node, &repeat.body, 1 + cuts.len());
        let step = repeat.body.params()[0];
        let body = self
            .nested(&repeat.body)
            .build(Some(step), cuts, &outer, cuts);
        Action::Repeat {
            count,
            state,
            body,
            results,
            rounds: None,
        }
    }

    fn repeat_while(
        &mut self,
        node: &Node,
        looped: &While,
        cuts: &[Partition],
        results: Vec<ArrayId>,
    ) -> Action {
        let state = self.arrays_as(&node.operands, cuts);
        let outer = self.invariants(node, &looped.body, cuts.len());
        let scalar = [Partition::default()];
        let cond = self.nested(&looped.cond).build(None, cuts, &outer, &scalar);
        let body = self.nested(&looped.body).build(None, cuts, &outer, cuts);
        Action::While {
            state,
            cond,
            body,
            results,
        }
    }

    fn branch(
        &mut self,
        node: &Node,
        branch: &If,
        cuts: &[Partition],
        results: Vec<ArrayId>,
    ) -> Action {
        let condition = self.arrays[&node.operands[0]];
        let args = node.operands[1..]
            .iter()
            .map(|operand| self.arrays[operand])
            .collect_vec();
        let params = args
            .iter()
            .map(|&arg| self.schedule.array(arg).partition().clone())
            .collect_vec();
        let [then, otherwise] = [&branch.then, &branch.otherwise]
            .map(|body| self.nested(body).build(None, &params, &[], cuts));
        Action::If {
            condition,
            args,
            then,
            otherwise,
            results,
        }
    }

    /// A loop's operands from `first` on, which no step changes, cut as its body wants them.
    fn invariants(&mut self, node: &Node, body: &Graph, first: usize) -> Vec<ArrayId> {
        let wanted = |&param: &ValueId| partition_of(body, &self.schedule.mesh, param);
        let cuts = body.params()[first..].iter().map(wanted).collect_vec();
        self.arrays_as(&node.operands[first..], &cuts)
    }

    fn nested<'b>(&'b mut self, body: &'b Graph) -> BlockBuilder<'b> {
        BlockBuilder::new(self.schedule, body)
    }
}
