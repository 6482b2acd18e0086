//! Which scatters are *histograms*: those that fold many updates into fewer elements, in an order
//! that matters only to the rounding.

use irc_ir::op::{Scatter, Subscript};
use irc_ir::{DType, Graph, Mesh, Node, Op, Scalar, ScalarOp, Sharding, ValueId};

/// Fewer updates than this are better sent to every device, and applied there in order.
const FEWEST_UPDATES: i64 = 256;

/// Fewer than this are not worth sharing among threads.
const FEWEST_DENSE_UPDATES: i64 = 1 << 15;

/// With fewer updates for each element, a copy of the array for each thread would not pay.
const FEWEST_UPDATES_AN_ELEMENT: i64 = 4;

/// The op of a scatter that is a histogram on some mesh. All others apply their updates in order.
pub(crate) fn histogram_op(graph: &Graph, node: &Node) -> Option<ScalarOp> {
    let Op::Scatter(scatter) = &node.op else {
        return None;
    };
    let array = &node.types[0];
    let updates = graph.ty(node.operands[1]).len();
    let suits = updates >= FEWEST_UPDATES.max(array.len())
        && !array.is_empty()
        && !scatter.unique
        // Halves are rounded after each update, so their order shows in the leading digits.
        && array.dtype.accumulator() == array.dtype;
    let op = scatter.combiner.as_ref()?.as_simple()?;
    // The product of the updates alone might overflow, although the element is tiny or zero.
    let may_overflow = op == ScalarOp::Mul && array.dtype.is_float();
    (suits && !may_overflow).then_some(op)
}

/// The dimensions of a scatter's updates along which two may meet in one element.
pub(crate) fn colliding_dims(scatter: &Scatter, updates: &[i64]) -> Vec<usize> {
    let may_collide =
        |&dim: &usize| !scatter.subscripts.contains(&Subscript::Aligned(dim)) && updates[dim] > 1;
    (0..updates.len()).filter(may_collide).collect()
}

/// Whether so many updates are worth a copy of the array for each thread.
pub(crate) fn is_dense(updates: i64, array: i64) -> bool {
    updates >= FEWEST_DENSE_UPDATES && updates / array >= FEWEST_UPDATES_AN_ELEMENT
}

/// One that is worth making apart from its array.
pub(crate) struct Histogram {
    pub scatter: Scatter,
    pub sharding: Option<Sharding>,
    pub op: ScalarOp,
    /// What leaves the bits of every element as they are. For a sum of floats that is −0.
    pub neutral: Scalar,
    /// Whether updates that may meet lie on different devices.
    pub is_distributed: bool,
    /// Whether its array is all neutral, as `split-scatters` leaves it.
    pub starts_neutral: bool,
}

impl Histogram {
    pub fn of(mesh: &Mesh, graph: &Graph, node: &Node) -> Option<Self> {
        let (Op::Scatter(scatter), Some(op)) = (&node.op, histogram_op(graph, node)) else {
            return None;
        };
        let array = &node.types[0];
        let updates = graph.ty(node.operands[1]);
        let sharding = graph.sharding(node.operands[1])?;
        let is_split = |&dim: &usize| mesh.blocks(&sharding.0[dim]) > 1;
        let is_distributed = colliding_dims(scatter, &updates.shape).iter().any(is_split);
        if !is_distributed && !is_dense(updates.len(), array.len()) {
            return None;
        }
        let neutral = match (op, array.dtype) {
            (ScalarOp::Add, DType::F32 | DType::F64) => {
                ScalarOp::Neg.eval(&[Scalar::zero(array.dtype)])
            }
            _ => scatter.combiner.as_ref()?.identity[0],
        };
        let fill = fill_of(graph, node.operands[0]);
        Some(Self {
            scatter: scatter.clone(),
            sharding: node.shardings[0].clone(),
            op,
            neutral,
            is_distributed,
            starts_neutral: fill.is_some_and(|fill| fill.bits() == neutral.bits()),
        })
    }
}

/// The scalar that fills `value`, if it is a uniform constant or a view of one.
fn fill_of(graph: &Graph, value: ValueId) -> Option<Scalar> {
    let node = graph.node(value.node);
    match &node.op {
        Op::Constant(array) => array.splat(),
        Op::View(_) => fill_of(graph, node.operands[0]),
        _ => None,
    }
}
