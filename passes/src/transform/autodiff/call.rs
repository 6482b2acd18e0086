//! The derivative of a call, in both modes, from the graphs that its routine declares.

use irc_ir::op::{Call, CallOperands};
use irc_ir::routine::Transpose;
use irc_ir::{ArrayType, Builder, Error, Graph, Node, NodeId, Op, Result, Value, bail};
use itertools::{Itertools, chain, izip};

use super::linearize::{Dual, Mode, linearize, primals};
use super::transpose::Pullback;
use crate::transform::batch::in_lanes_of;

/// A tangent for each of the `results` that is of floats.
pub(super) fn tangents(
    b: &Builder,
    mode: Mode,
    call: &Call,
    operands: &[Dual],
    results: &[Value],
) -> Result<Vec<Option<Value>>> {
    let CallOperands { args, mask, token } = call.operands(operands);
    let mask = mask.map(|mask| mask.primal);
    let results = &results[..results.len() - usize::from(token.is_some())];
    let primals = primals(args);
    let dense = |args: &[Dual]| {
        args.iter()
            .map(|arg| arg.dense(b))
            .collect::<Result<Vec<_>>>()
    };
    let types = lane_types(call, b.types(&primals));
    let types = types.iter().collect_vec();

    let tangents = if let Some(Transpose { coefficients, .. }) = call.routine.transpose(&types)?
        && args[..coefficients].iter().all(|arg| arg.tangent.is_none())
    {
        let linear = dense(&args[coefficients..])?;
        let operands = [&primals[..coefficients], &linear, mask.as_slice()].concat();
        b.node(Op::Call(call.clone()), &operands)?
    } else if let Some(rule) = call.routine.derivative(&types)? {
        let mut rule = (mode.apply_transforms)(&rule)?;
        if mode.will_transpose {
            rule = transposable(&rule, mode, args)?;
        }
        let args = [&primals, results, &dense(args)?].concat();
        in_lanes_of(b, call, &rule, &args, mask)?
    } else {
        return Err(no_derivative(call));
    };
    let of_floats = |tangent| b.ty(tangent).dtype.is_float().then_some(tangent);
    let tangents = tangents.into_iter().map(of_floats);
    Ok(chain(tangents, token.map(|_| None)).collect())
}

fn no_derivative(call: &Call) -> Error {
    let routine = &*call.routine;
    Error::new(format!(
        "cannot differentiate a {routine} that has no derivative"
    ))
    .with_help(
        "apply `stop_gradient` to its arguments; a callback gets a derivative from \
         `with_derivative` or `Callback::linear`",
    )
}

fn lane_types(call: &Call, types: Vec<ArrayType>) -> Vec<ArrayType> {
    types.iter().map(|ty| call.lane_type(ty)).collect()
}

/// A rule may be written with any ops, but transposition knows only those that linearisation makes.
/// As the rule is linear in its tangents, it equals its own derivative with respect to them.
fn transposable(rule: &Graph, mode: Mode, args: &[Dual]) -> Result<Graph> {
    Builder::rebuild(rule, |b, params| {
        let (primals, tangents) = params.split_at(params.len() - args.len());
        let mut duals = primals.iter().copied().map(Dual::fixed).collect_vec();
        for (&tangent, arg) in izip!(tangents, args) {
            duals.push(Dual {
                primal: b.zeros(&b.ty(tangent))?,
                tangent: arg.tangent.map(|_| tangent),
            });
        }
        let results = linearize(b, mode, rule, &duals)?;
        results.iter().map(|result| result.dense(b)).collect()
    })
}

impl Pullback<'_> {
    /// Adds to the cotangents of the arguments that a call is linear in.
    pub(super) fn call(&mut self, id: NodeId, node: &Node, call: &Call) -> Result<()> {
        let b = self.b;
        let CallOperands { args, mask, .. } = call.operands(&node.operands);
        let types = args.iter().map(|&arg| self.graph.ty(arg).clone());
        let types = lane_types(call, types.collect());
        let Some(transpose) = call.routine.transpose(&types.iter().collect_vec())? else {
            bail!(Internal: "a tangent has passed through {call}, which is not linear")
        };
        let (coefficients, linear) = args.split_at(transpose.coefficients);

        let mut known = self.values(coefficients)?;
        for result in self.graph.values(id) {
            known.push(self.take(result).build()?);
        }
        let mask = mask.map(|&mask| self.value(mask)).transpose()?;
        let pulled = in_lanes_of(b, call, &transpose.graph, &known, mask)?;

        for (&arg, pulled) in izip!(linear, pulled) {
            let shape = &self.graph.ty(arg).shape;
            let shared = izip!(&call.lanes, shape).positions(|(axis, &n)| n != axis.size);
            let sum = b.sum(pulled, &shared.collect_vec())?;
            self.add_value(arg, Some(b.reshape(sum, shape)?));
        }
        Ok(())
    }
}
