//! Loops and branches whose course is known, and loop state that never changes.

use irc_ir::{Op, Result, Scalar, ValueId};
use itertools::{Itertools, izip};

use crate::facts::splat;
use crate::rewrite::{Rewriter, Signature, Values};

pub(super) fn control(rw: &mut Rewriter, op: &Op, signature: Signature, args: &[ValueId]) -> Result<Values> {
    let initial = &args[signature.state_operands()];
    let known = args[..signature.controls].first().and_then(|&control| rw.splat(control)).map(Scalar::to_int);
    match (op, known) {
        (Op::If(branch), Some(0)) => return rw.inline(&branch.otherwise, &args[1..]),
        (Op::If(branch), Some(_)) => return rw.inline(&branch.then, &args[1..]),
        (Op::Repeat(_), Some(..=0)) => return Ok(initial.into()),
        (Op::Repeat(repeat), Some(1)) => {
            let step = rw.full(&[], Scalar::from(0))?;
            return rw.inline(&repeat.body, &[&[step], &args[1..]].concat());
        }
        _ => {}
    }
    let carried = changing(rw, op, signature, args);
    let (op, args) = rw.enter(op, signature, args, &carried)?;
    let signature = Signature { state: carried.iter().filter(|&&carried| carried).count(), ..signature };
    let results = if matches!(op, Op::If(_)) {
        return rw.node(op, &args);
    } else if changing(rw, &op, signature, &args).contains(&false) {
        control(rw, &op, signature, &args)?
    } else {
        rw.node(op, &args)?
    };
    let mut all = Values::from(initial);
    izip!(carried.iter().positions(|&carried| carried), results).for_each(|(k, result)| all[k] = result);
    Ok(all)
}

/// For each member of the state, whether a step may change it.
fn changing(rw: &Rewriter, op: &Op, signature: Signature, args: &[ValueId]) -> Vec<bool> {
    let body = op.bodies().pop().expect("a loop or branch has a body");
    let members = izip!(&args[signature.state_operands()], &body.params()[signature.state_params()], body.results());
    let changes = |(&initial, &before, &after): (&ValueId, &ValueId, &ValueId)| {
        let same_splat = rw.splat(initial).is_some_and(|value| splat(body, after) == Some(value));
        before != after && !same_splat && !body.ty(after).is_empty()
    };
    members.map(changes).collect()
}
