//! The `drop-constraints` pass: a `shard` that moves nothing has done its work once shardings have
//! spread.
//!
//! Without it an update can be made in place, and the reshapes that cut an array into blocks and
//! join it again cancel.

use irc_ir::{Graph, Module, Node, Op, Result, Shape};
use itertools::Itertools;

use crate::Context;
use crate::sharding::expand;
use crate::simplify::movement::reshape;

pub(crate) fn drop_constraints(module: &Module, _: &mut Context) -> Result<Module> {
    let choose = |graph: &Graph, node: &Node| -> Option<Shape> {
        let &operand = node.operands.iter().exactly_one().ok()?;
        let shape = &node.types.first()?.shape;
        let is_idle = match node.op {
            Op::Shard(_) => graph.sharding(operand) == node.shardings[0].as_ref(),
            Op::Reshape(_) => matches!(graph.node(operand.node).op, Op::Shard(_)),
            _ => false,
        };
        is_idle.then(|| shape.clone())
    };
    expand(module, choose, |rw, args, shape| {
        Ok(vec![reshape(rw, args[0], &shape)?])
    })
}
