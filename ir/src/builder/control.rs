//! Loops and branches from closures, and calls.

use std::sync::Arc;

use itertools::Itertools;

use super::{Body, Builder, Value};
use crate::op::{Call, If, Repeat, While};
use crate::routine::Routine;
use crate::{ArrayType, DType, Graph, Op, Result, ensure};

impl Builder {
    pub fn types(&self, values: &[Value]) -> Vec<ArrayType> {
        values.iter().map(|&value| self.ty(value)).collect()
    }

    /// Runs `step(number, state)` `count` times; `count` is a scalar `i64`.
    pub fn repeat(
        &self,
        count: Value,
        state: &[Value],
        step: impl FnOnce(Value, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let params = [vec![ArrayType::scalar(DType::I64)], self.types(state)].concat();
        let body = self.body(&params, |params| step(params[0], &params[1..]))?;
        check_state_count(&body, state)?;
        self.node(
            Op::Repeat(Repeat {
                body: body.graph.into(),
            }),
            &[&[count], state, &body.captures].concat(),
        )
    }

    pub fn while_loop(
        &self,
        state: &[Value],
        cond: impl FnOnce(&[Value]) -> Result<Value>,
        step: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let cond = self.body(&self.types(state), |params| Ok(vec![cond(params)?]))?;
        let body = self.body(&self.types(state), step)?;
        check_state_count(&body, state)?;
        let ([cond, body], captures) = self.share_captures([cond, body]);
        self.node(
            Op::While(While { cond, body }),
            &[state, &captures].concat(),
        )
    }

    pub fn branch(
        &self,
        condition: Value,
        args: &[Value],
        then: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
        otherwise: impl FnOnce(&[Value]) -> Result<Vec<Value>>,
    ) -> Result<Vec<Value>> {
        let bodies = [
            self.body(&self.types(args), then)?,
            self.body(&self.types(args), otherwise)?,
        ];
        let ([then, otherwise], captures) = self.share_captures(bodies);
        self.node(
            Op::If(If { then, otherwise }),
            &[&[condition], args, &captures].concat(),
        )
    }

    /// The results of a routine. If it has an effect, the finished graph needs
    /// [`order_effects`](Graph::order_effects).
    pub fn call(&self, routine: Routine, args: &[Value]) -> Result<Vec<Value>> {
        let token = routine.has_effect().then(|| self.token()).transpose()?;
        let operands = [args, token.as_slice()].concat();
        let mut results = self.node(Op::Call(Call::new(routine)), &operands)?;
        results.truncate(results.len() - usize::from(token.is_some()));
        Ok(results)
    }

    /// Makes two bodies take the same captures in the same order.
    fn share_captures(&self, mut bodies: [Body; 2]) -> ([Arc<Graph>; 2], Vec<Value>) {
        let all = bodies
            .iter()
            .flat_map(|body| body.captures.clone())
            .unique()
            .collect_vec();
        for Body { graph, captures } in &mut bodies {
            let declared = graph.params().len() - captures.len();
            let mut order = (0..declared).collect_vec();
            for &value in &all {
                if !captures.contains(&value) {
                    graph.add_param(self.ty(value), &self.loc());
                    captures.push(value);
                }
                order.extend(
                    captures
                        .iter()
                        .position(|&capture| capture == value)
                        .map(|k| declared + k),
                );
            }
            graph.permute_params(&order);
        }
        (bodies.map(|body| body.graph.into()), all)
    }
}

fn check_state_count(body: &Body, state: &[Value]) -> Result<()> {
    let results = body.graph.results().len();
    ensure!(
        results == state.len(),
        "the body gives {results} results for a state of {}",
        state.len()
    );
    Ok(())
}
