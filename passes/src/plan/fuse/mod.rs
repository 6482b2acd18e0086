//! Groups a sharded graph's ops into kernels, and orders them.
//!
//! Kernels still read their operands at global indices, as if every device held everything. The
//! only exchanges so far are those that bring an array to the partition that a loop, a branch, a
//! reshape or the caller expects.

mod cost;
mod formula;
mod grouping;
mod history;
mod launch;
mod reads;
mod reduction;
mod reshape;

use irc_ir::schedule::{
    Action, ArrayDecl, ArrayId, Block, Count, Exchange, Placement, Schedule, Step, Target, Transfer,
};
use irc_ir::{
    ArrayType, DType, Graph, Mesh, Module, Node, NodeId, Op, Partition, SourceLoc, ValueId,
};
use itertools::{Itertools, izip};
use rustc_hash::FxHashMap;

use self::grouping::{Group, GroupId, Grouping};

pub(super) fn fuse(module: &Module, target: Target) -> Schedule {
    let mesh = module.mesh.clone();
    let graph = &module.graph;
    let mut schedule = Schedule {
        target,
        mesh,
        arrays: Vec::new(),
        kernels: Vec::new(),
        constants: Vec::new(),
        main: Block::default(),
    };
    let partitions = |values: &[ValueId]| {
        values
            .iter()
            .map(|&value| partition_of(graph, &module.mesh, value))
            .collect_vec()
    };
    let builder = BlockBuilder::new(&mut schedule, graph);
    schedule.main = builder.build(
        None,
        &partitions(graph.params()),
        &[],
        &partitions(graph.results()),
    );
    schedule
}

fn partition_of(graph: &Graph, mesh: &Mesh, value: ValueId) -> Partition {
    Partition::new(
        mesh,
        &graph.ty(value).shape,
        graph
            .sharding(value)
            .expect("shardings have been propagated"),
    )
}

/// The count of a `repeat`, if it is a constant.
fn fixed_count(graph: &Graph, repeat: &Node) -> Option<i64> {
    if let Op::Constant(count) = &graph.node(repeat.operands[0].node).op {
        Some(count.get(0).to_int() as i64)
    } else {
        None
    }
}

/// Writes the steps of one graph.
struct BlockBuilder<'a> {
    schedule: &'a mut Schedule,
    graph: &'a Graph,
    /// Where each value that is kept in memory now is.
    arrays: FxHashMap<ValueId, ArrayId>,
    steps: Vec<Step>,
    loc: SourceLoc,
}

impl<'a> BlockBuilder<'a> {
    fn new(schedule: &'a mut Schedule, graph: &'a Graph) -> Self {
        Self {
            schedule,
            graph,
            arrays: FxHashMap::default(),
            steps: Vec::new(),
            loc: SourceLoc::default(),
        }
    }

    /// The graph's parameters are the step number if there is one, then the block's own, then
    /// arrays from outside.
    fn build(
        mut self,
        step: Option<ValueId>,
        own: &[Partition],
        outer: &[ArrayId],
        results: &[Partition],
    ) -> Block {
        let graph = self.graph;
        let mesh = self.schedule.mesh.clone();
        let values = &graph.params()[usize::from(step.is_some())..];
        let params = izip!(values, own)
            .map(|(&value, cuts)| self.declare(graph.ty(value).dtype, cuts.clone()))
            .collect_vec();
        self.arrays.extend(izip!(
            values.iter().copied(),
            params.iter().chain(outer).copied()
        ));

        let grouping = Grouping::of(graph, &mesh, self.schedule.target, step);
        for (index, group) in grouping.groups.iter().enumerate().rev() {
            match group {
                Group::End => {}
                Group::Node(id) => self.node(*id),
                Group::Kernel(fusion) => {
                    self.loc = fusion.loc.clone();
                    self.kernel(GroupId(index), fusion, &grouping.reads);
                }
            }
        }
        let results = self.arrays_as(graph.results(), results);
        Block {
            params,
            steps: super::updates::free_bases(self.schedule, self.steps),
            results,
        }
    }

    fn partition(&self, value: ValueId) -> Partition {
        partition_of(self.graph, &self.schedule.mesh, value)
    }

    fn push(&mut self, action: Action) {
        self.steps.push(Step::new(action, &self.loc));
    }

    fn declare(&mut self, dtype: DType, partition: Partition) -> ArrayId {
        super::declare(
            self.schedule,
            ArrayDecl::new(
                &self.schedule.mesh.clone(),
                ArrayType::new(dtype, &partition.shape()),
                Placement::Owned(partition),
            ),
        )
    }

    /// The same values under `partition`.
    fn conform(&mut self, from: ArrayId, partition: &Partition) -> ArrayId {
        if self.schedule.array(from).partition() == partition {
            return from;
        }
        let to = self.declare(self.schedule.array(from).ty.dtype, partition.clone());
        self.push(Action::Exchange(Exchange {
            transfers: vec![Transfer::Copy { from, to }],
            group: None,
        }));
        to
    }

    fn array_as(&mut self, value: ValueId, partition: &Partition) -> ArrayId {
        self.conform(self.arrays[&value], partition)
    }

    fn arrays_as(&mut self, values: &[ValueId], partitions: &[Partition]) -> Vec<ArrayId> {
        izip!(values, partitions)
            .map(|(&value, partition)| self.array_as(value, partition))
            .collect()
    }

    fn node(&mut self, id: NodeId) {
        let node = self.graph.node(id);
        self.loc = node.loc.clone();
        let results = match &node.op {
            Op::Constant(data) => {
                let array = self.declare(data.ty().dtype, Partition::whole(&data.ty().shape));
                self.schedule.constants.push((array, data.clone()));
                vec![array]
            }
            Op::Reshape(shape) => vec![self.reshape(self.arrays[&node.operands[0]], shape)],
            _ => self.control_flow(id),
        };
        self.arrays.extend(izip!(self.graph.values(id), results));
    }

    fn reshape(&mut self, array: ArrayId, shape: &[i64]) -> ArrayId {
        let route = reshape::route(
            &self.schedule.mesh,
            self.schedule.array(array).partition(),
            shape,
        );
        let mut array = self.conform(array, &route.source);
        if route.merged_as_source != route.merged_as_result {
            array = self.relabel(array, route.merged_as_source);
            array = self.conform(array, &route.merged_as_result);
        }
        self.relabel(array, route.result)
    }

    fn relabel(&mut self, from: ArrayId, partition: Partition) -> ArrayId {
        if *self.schedule.array(from).partition() == partition {
            return from;
        }
        let to = self.declare(self.schedule.array(from).ty.dtype, partition);
        self.push(Action::Reshape { from, to });
        to
    }

    fn control_flow(&mut self, id: NodeId) -> Vec<ArrayId> {
        let node = self.graph.node(id);
        let mesh = self.schedule.mesh.clone();
        let cuts = self
            .graph
            .values(id)
            .map(|value| self.partition(value))
            .collect_vec();
        let results = izip!(&node.types, &cuts)
            .map(|(ty, cuts)| self.declare(ty.dtype, cuts.clone()))
            .collect_vec();
        let wanted = |body: &Graph, skip: usize| {
            body.params()[skip..]
                .iter()
                .map(|&param| partition_of(body, &mesh, param))
                .collect_vec()
        };
        let action = match &node.op {
            Op::Repeat(repeat) => {
                let count = fixed_count(self.graph, node).map_or_else(
                    || Count::Array(self.arrays[&node.operands[0]]),
                    Count::Fixed,
                );
                let initial = |(k, cuts)| match history::overwrites(self.graph, node, k) {
                    true => self.blank(node.types[k - 1].dtype, cuts),
                    false => self.array_as(node.operands[k], cuts),
                };
                let state = izip!(1.., &cuts).map(initial).collect();
                let outer = self.arrays_as(
                    &node.operands[1 + cuts.len()..],
                    &wanted(&repeat.body, 1 + cuts.len()),
                );
                let body = BlockBuilder::new(self.schedule, &repeat.body).build(
                    Some(repeat.body.params()[0]),
                    &cuts,
                    &outer,
                    &cuts,
                );
                Action::Repeat {
                    count,
                    state,
                    body,
                    results: results.clone(),
                    rounds: None,
                }
            }
            Op::While(looped) => {
                let state = self.arrays_as(&node.operands, &cuts);
                let outer = self.arrays_as(
                    &node.operands[cuts.len()..],
                    &wanted(&looped.body, cuts.len()),
                );
                let cond = BlockBuilder::new(self.schedule, &looped.cond).build(
                    None,
                    &cuts,
                    &outer,
                    &[Partition::default()],
                );
                let body = BlockBuilder::new(self.schedule, &looped.body)
                    .build(None, &cuts, &outer, &cuts);
                Action::While {
                    state,
                    cond,
                    body,
                    results: results.clone(),
                }
            }
            Op::If(branch) => {
                let args = node.operands[1..]
                    .iter()
                    .map(|operand| self.arrays[operand])
                    .collect_vec();
                let own = args
                    .iter()
                    .map(|&arg| self.schedule.array(arg).partition().clone())
                    .collect_vec();
                let [then, otherwise] = [&branch.then, &branch.otherwise].map(|body| {
                    BlockBuilder::new(self.schedule, body).build(None, &own, &[], &cuts)
                });
                Action::If {
                    condition: self.arrays[&node.operands[0]],
                    args,
                    then,
                    otherwise,
                    results: results.clone(),
                }
            }
            op => unreachable!("{op:?} belongs in a kernel"),
        };
        self.push(action);
        results
    }
}
