//! Loops and branches whose course is known, and loop state that never changes or only changes its
//! sign.

use std::iter::successors;

use irc_ir::ScalarOp::Neg;
use irc_ir::op::Repeat;
use irc_ir::{Builder, Graph, Op, Result, Scalar, Value, ValueId};
use itertools::{Itertools, izip};

use super::arithmetic::map;
use crate::facts::splat;
use crate::rewrite::{Rewriter, Signature};

pub(super) fn control(
    rw: &Rewriter,
    op: &Op,
    signature: Signature,
    args: &[Value],
) -> Result<Vec<Value>> {
    let initial = &args[signature.state_operands()];
    let known = args[..signature.controls]
        .first()
        .and_then(|&control| rw.splat(control))
        .map(Scalar::to_int);
    match (op, known) {
        (Op::If(branch), Some(0)) => return rw.apply(&branch.otherwise, &args[1..]),
        (Op::If(branch), Some(_)) => return rw.apply(&branch.then, &args[1..]),
        (Op::Repeat(_), Some(..=0)) => return Ok(initial.into()),
        (Op::Repeat(repeat), Some(1)) => {
            let step = rw.full(&[], Scalar::from(0))?;
            return rw.apply(&repeat.body, &[&[step], &args[1..]].concat());
        }
        _ => {}
    }
    if let Op::Repeat(repeat) = op
        && let Some(member) = negated_copy(&repeat.body)
    {
        return carry_negated(rw, &repeat.body, signature, args, member);
    }
    let carried = changing(rw, op, signature, args);
    let (op, args) = rw.enter(op, signature, args, &carried)?;
    let signature = Signature {
        state: carried.iter().filter(|&&carried| carried).count(),
        ..signature
    };
    let results = if matches!(op, Op::If(_)) {
        return rw.node(op, &args);
    } else if changing(rw, &op, signature, &args).contains(&false) {
        control(rw, &op, signature, &args)?
    } else {
        rw.node(op, &args)?
    };
    let mut all = Vec::from(initial);
    izip!(carried.iter().positions(|&carried| carried), results)
        .for_each(|(k, result)| all[k] = result);
    Ok(all)
}

/// A member of a `repeat`'s state that becomes minus another, as in the adjoint of leapfrog.
fn negated_copy(body: &Graph) -> Option<usize> {
    let negated = |value: ValueId| {
        Some(body.node(value.node))
            .filter(|node| node.op == Op::Map(Neg))
            .map(|node| node.operands[0])
    };
    let is_free_of_sign = |&after: &ValueId| {
        let source = negated(after).and_then(|value| member_of(body, value));
        // The sign moves on to each member that copies this one. In a ring it would never rest.
        source.is_some_and(|source| negated(body.results()[origin(body, source)]).is_none())
    };
    body.results().iter().position(is_free_of_sign)
}

/// Which member of a `repeat`'s state the value is, before a step.
fn member_of(body: &Graph, value: ValueId) -> Option<usize> {
    let state = &body.params()[1..][..body.results().len()];
    state.iter().position(|&before| before == value)
}

/// The member whose values reach this one through plain copies, or any of a ring of them.
fn origin(body: &Graph, member: usize) -> usize {
    let copied = |&member: &usize| member_of(body, body.results()[member]);
    let sources = successors(Some(member), copied).take(body.results().len());
    sources.last().unwrap_or(member)
}

/// Carries that member with the opposite sign. It is then the other's old buffer, which no step
/// need write.
fn carry_negated(
    rw: &Rewriter,
    body: &Graph,
    signature: Signature,
    args: &[Value],
    member: usize,
) -> Result<Vec<Value>> {
    let source = body.node(body.results()[member].node).operands[0];
    let source = body
        .params()
        .iter()
        .position(|&param| param == source)
        .expect("it is a member of the state");
    let body = Builder::rebuild(body, |b, params| {
        let mut given = params.to_vec();
        given[member + 1] = b.neg(params[member + 1])?;
        let mut results = b.inline(body, &given)?;
        results[member] = params[source];
        Ok(results)
    })?;
    let mut args = Vec::from(args);
    args[member + 1] = map(rw, Neg, &[args[member + 1]])?;
    let op = Op::Repeat(Repeat { body: body.into() });
    let mut results = control(rw, &op, signature, &args)?;
    results[member] = map(rw, Neg, &[results[member]])?;
    Ok(results)
}

/// For each member of the state, whether a step may change it.
fn changing(rw: &Rewriter, op: &Op, signature: Signature, args: &[Value]) -> Vec<bool> {
    let body = op.bodies().pop().expect("a loop or branch has a body");
    let members = izip!(
        &args[signature.state_operands()],
        &body.params()[signature.state_params()],
        body.results()
    );
    let changes = |(&initial, &before, &after): (&Value, &ValueId, &ValueId)| {
        let same_splat = rw
            .splat(initial)
            .is_some_and(|value| splat(body, after) == Some(value));
        before != after && !same_splat && !body.ty(after).is_empty()
    };
    members.map(changes).collect()
}
