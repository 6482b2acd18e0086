//! What a value costs to compute again, against keeping it in memory. The unit is one vector
//! instruction.

use irc_ir::op::Overlay;
use irc_ir::schedule::Target;
use irc_ir::{DType, Graph, IndexBox, IndexMap, Node, NodeId, Op, ScalarOp, ValueId};
use itertools::Itertools;

/// The cost of a value that is already in memory.
const LOAD: f64 = 1.0;

/// A value that is read over a much larger box than its own is computed in place only if it costs
/// no more than this.
const BROADCAST: f64 = 7.0;

/// However thin a read is, its copy of the code runs in every vector that touches a boundary.
const THINNEST_READ: f64 = 0.25;

/// A target's limits on fusion.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// The work that writing an element and reading it back is worth. A CPU keeps it in cache; a
    /// GPU does not.
    round_trip: f64,
    /// A kernel stops growing at about this many expressions, which bounds compile time and
    /// register spills.
    pub expressions: usize,
    /// Unrelated results share a kernel up to this many.
    pub stores: usize,
}

impl Budget {
    pub fn of(target: Target) -> Self {
        match target {
            Target::Cpu => Self {
                round_trip: 24.0,
                expressions: 1500,
                stores: 32,
            },
            Target::Cuda => Self {
                round_trip: 36.0,
                expressions: 1000,
                stores: 32,
            },
        }
    }
}

/// For each node, the cost of an element, counting the producers that would be fused with it.
pub(super) struct Costs {
    budget: Budget,
    cone: Vec<f64>,
}

impl Costs {
    /// Fusion decides consumers before producers, so this guesses from the offsets at which each
    /// value is read which producers will end up in memory.
    pub fn estimate(graph: &Graph, budget: Budget) -> Self {
        let offsets = count_offsets(graph);
        let mut costs = Self {
            budget,
            cone: Vec::with_capacity(graph.node_count()),
        };
        let mut as_operand = Vec::with_capacity(graph.node_count());
        for (id, node) in graph.nodes() {
            // A value that is used twice is computed once.
            let cost = |(k, value): (usize, &ValueId)| {
                if node.operands[..k].contains(value) {
                    0.0
                } else {
                    as_operand[value.node.index()]
                }
            };
            let operands = node.operands.iter().enumerate().map(cost).collect_vec();
            let cone = cone_cost(graph, node, &operands);
            costs.cone.push(cone);
            let repeated = (offsets[id.index()] - 1.0) * (cone - LOAD) > budget.round_trip;
            let stored = cone > 0.0 && graph.results().iter().any(|value| value.node == id);
            as_operand.push(if stored || (repeated && !costs.only_moves(node)) {
                LOAD
            } else {
                cone
            });
        }
        costs
    }

    /// Whether it is a constant, an index or a mask: cheaper to compute than to load.
    pub fn is_free(&self, id: NodeId) -> bool {
        self.cone[id.index()] == 0.0
    }

    /// Views, pads and concatenations are never kept to save work; their operands may be.
    pub fn only_moves(&self, node: &Node) -> bool {
        match &node.op {
            Op::View(_) | Op::Shard(_) => true,
            Op::Overlay(overlay) => !is_update(overlay) || self.is_free(node.operands[0].node),
            _ => false,
        }
    }

    /// Whether to keep in memory a value of `len` elements that kernels read through these maps
    /// over these boxes.
    pub fn worth_keeping<'a>(
        &self,
        id: NodeId,
        len: i64,
        reads: impl Iterator<Item = (&'a IndexMap, &'a IndexBox)>,
    ) -> bool {
        let len = len as f64;
        let evaluations = reads.map(|(map, guard)| {
            // What does not move with the inner loops is computed outside them.
            let loops = map
                .iter()
                .filter_map(|index| index.dim)
                .max()
                .map_or(0, |dim| dim + 1);
            guard[..loops]
                .iter()
                .map(|range| range.len() as f64)
                .product::<f64>()
        });
        let (total, most, count) = evaluations.fold((0.0, 0.0, 0.0), |(total, most, count), n| {
            (total + n, n.max(most), count + 1.0)
        });
        let repeats = (total - len).max((count - 1.0) * THINNEST_READ * most);
        repeats * (self.cone[id.index()] - LOAD)
            > (self.budget.round_trip * len).max(BROADCAST * most)
    }
}

/// Whether the first operand lies under all of the result.
pub(super) fn is_update(overlay: &Overlay) -> bool {
    overlay.boxes[0].shape() == overlay.shape
}

fn cone_cost(graph: &Graph, node: &Node, operands: &[f64]) -> f64 {
    let sum = operands.iter().sum::<f64>().min(1e6);
    let most = operands.iter().copied().fold(0.0, f64::max);
    match &node.op {
        Op::Constant(array) if array.splat().is_some() => 0.0,
        Op::Iota { .. } => 0.0,
        Op::Map(op)
            if sum == 0.0
                && (node.types[0].dtype == DType::Bool || matches!(op, ScalarOp::Cast(_))) =>
        {
            0.0
        }
        Op::Map(ScalarOp::Select) if operands[0] == 0.0 => most,
        Op::Map(op) => sum + instruction_cost(*op),
        Op::View(_) if node.types[0].len() > 2 * graph.ty(node.operands[0]).len() => {
            sum.min(BROADCAST)
        }
        Op::View(_) | Op::Shard(_) => sum,
        Op::Overlay(overlay) if is_update(overlay) && operands[0] > 0.0 => most + 1.0,
        Op::Overlay(_) => most,
        Op::Gather(_) => sum - operands[0] + 8.0,
        _ => LOAD,
    }
}

fn instruction_cost(op: ScalarOp) -> f64 {
    match op {
        _ if op.is_library_call() => 30.0,
        ScalarOp::Rem => 30.0,
        ScalarOp::Div | ScalarOp::Sqrt | ScalarOp::Rsqrt => 12.0,
        _ => 1.0,
    }
}

/// For each node, about how many times each of its elements is read, looking through views and
/// pads.
fn count_offsets(graph: &Graph) -> Vec<f64> {
    let mut offsets = vec![0.0; graph.node_count()];
    let mut read_directly = vec![false; graph.node_count()];
    for (id, node) in graph.nodes().rev() {
        offsets[id.index()] += f64::from(u8::from(read_directly[id.index()]));
        for operand in &node.operands {
            let share = (node.types.first().map_or(0, |ty| ty.len()) as f64
                / graph.ty(*operand).len().max(1) as f64)
                .min(1.0);
            match node.op {
                Op::View(_) | Op::Overlay(_) | Op::Shard(_) => {
                    offsets[operand.node.index()] += share * offsets[id.index()].max(1.0)
                }
                _ => read_directly[operand.node.index()] = true,
            }
        }
    }
    offsets
}
