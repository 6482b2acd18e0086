//! Puts effects in order.
//!
//! A call with an effect takes a *token* and gives the next. A token is an ordinary scalar whose
//! value means nothing, and the last one is a hidden result of the module. So data dependence alone
//! keeps effects alive, apart and in order, and no pass needs to know of them. Copies that a pass
//! makes to compute values again are not on the chain, and so are dead.

use itertools::{Itertools, izip};

use crate::op::{Collective, If, Repeat, Transform, While};
use crate::{
    ArrayType, Builder, DType, Graph, MeshAxis, Node, Op, Result, Scalar, ScalarOp, Sharding,
    SourceLoc, Value, ValueId,
};

/// The dtype of a token. Tokens are all false, and `or` joins two.
pub const TOKEN: DType = DType::Bool;

impl Op {
    /// Whether it is a call with an effect, or has one in its bodies.
    pub fn has_effect(&self) -> bool {
        match self {
            Op::Call(call) => call.routine.has_effect(),
            _ => self
                .bodies()
                .iter()
                .any(|body| body.first_effect().is_some()),
        }
    }
}

impl Graph {
    /// The place of the first call with an effect, in bodies too.
    pub fn first_effect(&self) -> Option<&SourceLoc> {
        self.nodes().find_map(|(_, node)| match &node.op {
            Op::Call(call) => call.routine.has_effect().then_some(&node.loc),
            op => op.bodies().into_iter().find_map(Graph::first_effect),
        })
    }

    /// Chains the effects in the order of their nodes, and adds the last token to the results. A
    /// graph without effects stays as it is.
    ///
    /// A reader does this once, when its graph is whole: until then each call has a token of its
    /// own, and no body has one for a parameter.
    pub fn order_effects(self) -> Result<Graph> {
        if self.first_effect().is_none() {
            return Ok(self);
        }
        Builder::rebuild(&self, |b, params| thread(b, &self, params, b.token()?))
    }
}

impl Builder {
    /// A token that waits for nothing.
    pub(crate) fn token(&self) -> Result<Value> {
        self.constant(Scalar::zero(TOKEN))
    }
}

/// Applies `graph` to `args` after `token`. Gives its results, then its last token.
fn thread(b: &Builder, graph: &Graph, args: &[Value], mut token: Value) -> Result<Vec<Value>> {
    let mut made = vec![Vec::new(); graph.node_count()];
    for (param, &arg) in izip!(graph.params(), args) {
        made[param.node.index()].push(arg);
    }
    let lookup = |made: &[Vec<Value>], ids: &[ValueId]| {
        let value = |id: &ValueId| made[id.node.index()][id.position()];
        ids.iter().map(value).collect_vec()
    };
    let loc = b.loc();
    for (id, node) in graph.nodes() {
        let operands = lookup(&made, &node.operands);
        b.set_loc(&node.loc);
        made[id.index()] = match &node.op {
            Op::Param(_) => continue,
            op if op.has_effect() => {
                let mut results = after(b, node, &operands, token)?;
                token = results.pop().expect("a token comes last");
                results
            }
            _ => b.copy(node, &operands)?,
        };
    }
    b.set_loc(&loc);
    Ok(with(&lookup(&made, graph.results()), token))
}

fn with(values: &[Value], token: Value) -> Vec<Value> {
    [values, &[token]].concat()
}

/// Applies a node that has effects after `token`. Gives its results, then its last token.
fn after(b: &Builder, node: &Node, operands: &[Value], token: Value) -> Result<Vec<Value>> {
    match &node.op {
        Op::Call(_) => b.node(
            node.op.clone(),
            &with(&operands[..operands.len() - 1], token),
        ),
        Op::Repeat(Repeat { body }) => {
            let count = node.types.len();
            let (state, invariants) = operands[1..].split_at(count);
            b.repeat(operands[0], &with(state, token), |number, state| {
                let args = [&[number], &state[..count], invariants].concat();
                thread(b, body, &args, state[count])
            })
        }
        Op::While(looped) => while_loop(b, looped, operands, token),
        Op::If(If { then, otherwise }) => {
            let arm = |graph| thread(b, graph, &operands[1..], token);
            b.branch(operands[0], &[], |_| arm(then), |_| arm(otherwise))
        }
        Op::Transform(transform) => transformed(b, transform, operands, token),
        _ => unreachable!("only calls and bodies have effects"),
    }
}

/// A condition can give no token. So it is evaluated before the loop and at the end of each step,
/// and its value is carried.
fn while_loop(b: &Builder, op: &While, operands: &[Value], token: Value) -> Result<Vec<Value>> {
    let count = op.body.results().len();
    let (state, invariants) = operands.split_at(count);
    // The state, whether to go on, and the token.
    let tested = |state: &[Value], token| {
        let verdict = thread(b, &op.cond, &[state, invariants].concat(), token)?;
        Ok([state, &verdict].concat())
    };
    let step = |carried: &[Value]| {
        let args = [&carried[..count], invariants].concat();
        let next = thread(b, &op.body, &args, carried[count + 1])?;
        tested(&next[..count], next[count])
    };
    let mut results = b.while_loop(&tested(state, token)?, |carried| Ok(carried[count]), step)?;
    results.remove(count);
    Ok(results)
}

/// The token becomes the body's last capture and its last result.
fn transformed(b: &Builder, op: &Transform, args: &[Value], token: Value) -> Result<Vec<Value>> {
    let mut op = op.clone();
    let body = op.body().expect("its effects are in its body").clone();
    let count = body.results().len();
    let mut operands = with(args, token);
    let mut mesh_axes = Vec::new();
    match &mut op {
        Transform::Vmap { in_axes, .. } => in_axes.push(None),
        Transform::Vjp { primals, .. } => operands.insert(*primals + count, b.token()?),
        Transform::ShardMap {
            sizes,
            in_specs,
            out_specs,
            ..
        } => {
            in_specs.push(Sharding::replicated(0));
            out_specs.push(Sharding::replicated(0));
            mesh_axes = izip!((0..).map(MeshAxis), sizes.iter().copied()).collect();
        }
        _ => {}
    }
    *op.body_mut().expect("as above") = with_token(&body, mesh_axes)?.into();

    let mut results = b.node(Op::Transform(op.clone()), &operands)?;
    let last = results.remove(count);
    let last = match op {
        // With no lanes, the fold alone would forget the earlier effects.
        Transform::Vmap { .. } => b.or(token, b.reduce(ScalarOp::Or, last, &[0])?)?,
        Transform::Jvp { .. } => {
            results.pop();
            last
        }
        _ => last,
    };
    Ok(with(&results, last))
}

/// `body` with a token for its last parameter and its last result, which is joined over the devices
/// along `mesh_axes`.
fn with_token(body: &Graph, mesh_axes: Vec<(MeshAxis, i64)>) -> Result<Graph> {
    let b = Builder::new();
    let params = b.params_like(body)?;
    let token = b.param(ArrayType::scalar(TOKEN))?;
    let mut results = thread(&b, body, &params, token)?;
    if !mesh_axes.is_empty() {
        let join = Transform::Collective {
            axes: mesh_axes,
            kind: Collective::AllReduce(ScalarOp::Or),
        };
        let last = results.len() - 1;
        results[last] = b.op(Op::Transform(join), &[results[last]])?;
    }
    b.finish(&results)
}
