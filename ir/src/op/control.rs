//! Loops and branches. A body is closed: what it reads from outside arrives as further operands,
//! its *invariants*.

use std::sync::Arc;

use itertools::Itertools;

use super::check_scalar;
use crate::{ArrayType, DType, Graph, Result, ensure};

/// Operands: an `i64` count, the state, the invariants. The body takes the step number in place of
/// the count, and returns the state. A negative count runs no step.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Repeat {
    pub body: Arc<Graph>,
}

impl Repeat {
    pub(super) fn result_types(&self, args: &[&ArrayType]) -> Result<Vec<ArrayType>> {
        check_scalar("the count", args.first().copied(), DType::I64)?;
        check_params(&self.body, args)?;
        check_state(&self.body, &args[1..])
    }
}

/// Operands: the state, then the invariants. Both graphs take them all.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct While {
    pub cond: Arc<Graph>,
    pub body: Arc<Graph>,
}

impl While {
    pub(super) fn result_types(&self, args: &[&ArrayType]) -> Result<Vec<ArrayType>> {
        check_params(&self.cond, args)?;
        check_params(&self.body, args)?;
        ensure!(
            self.cond.results().len() == 1,
            "the condition gives {} results, not 1",
            self.cond.results().len()
        );
        check_scalar(
            "the condition",
            self.cond.result_types().first(),
            DType::Bool,
        )?;
        check_state(&self.body, args)
    }
}

/// Operands: a scalar condition, then what both branches take.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct If {
    pub then: Arc<Graph>,
    pub otherwise: Arc<Graph>,
}

impl If {
    pub(super) fn result_types(&self, args: &[&ArrayType]) -> Result<Vec<ArrayType>> {
        check_scalar("the condition", args.first().copied(), DType::Bool)?;
        check_params(&self.then, &args[1..])?;
        check_params(&self.otherwise, &args[1..])?;
        let a = self.then.result_types();
        let b = self.otherwise.result_types();
        ensure!(
            a == b,
            "the branches give ({}) and ({})",
            a.iter().join(", "),
            b.iter().join(", ")
        );
        Ok(a)
    }
}

pub(super) fn check_params(body: &Graph, args: &[&ArrayType]) -> Result<()> {
    let params = body.param_types();
    let agree = params.iter().eq(args.iter().copied());
    ensure!(
        agree,
        "the body takes ({}) but is given ({})",
        params.iter().join(", "),
        args.iter().join(", ")
    );
    Ok(())
}

fn check_state(body: &Graph, args: &[&ArrayType]) -> Result<Vec<ArrayType>> {
    let state = body.result_types();
    ensure!(
        state.len() <= args.len(),
        "the body gives {} results for a state of {}",
        state.len(),
        args.len()
    );
    for (k, (after, before)) in state.iter().zip(args).enumerate() {
        ensure!(
            after == *before,
            "state {k} enters the body as {before} and leaves it as {after}"
        );
    }
    Ok(state)
}
