//! Takes a sort's comparator apart, into keys and an order of them.
//!
//! Whatever it computes from one side alone is a *key*: an array that is made once, by ordinary
//! elementwise ops. If the rest only compares each key with its like on the other side, and lets
//! the first that differs decide, a radix sort will do. That is found by trying the outcomes, so
//! the spelling does not matter.

use std::cmp::Ordering;

use itertools::{Itertools, chain, izip};
use rustc_hash::FxHashMap;

use super::{Body, Builder, Value};
use crate::op::Transform;
use crate::routine::{Comparator, Direction, Order};
use crate::{ArrayType, DType, Graph, Node, Op, Result, Scalar, ScalarOp, Term, bail, ensure};

/// The most terms that a comparator may have. It bounds the work of branches within branches.
const MAX_TERMS: usize = 1 << 14;

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

/// A value of the comparator.
#[derive(Clone, Copy)]
enum Part {
    /// It depends on neither side.
    Shared(Value),
    /// It is this array at the position of one side.
    Key(Side, Value),
    /// It depends on both, and is this term.
    Joint(usize),
}

pub(super) struct Comparison<'a> {
    b: &'a Builder,
    /// So that the same function of the two sides is one array.
    constants: FxHashMap<Scalar, Value>,
    maps: FxHashMap<(ScalarOp, Vec<Value>), Value>,
    /// The arrays that the terms read, which may have yet to be broadcast.
    keys: Vec<Value>,
    terms: Vec<Term>,
}

impl<'a> Comparison<'a> {
    /// The order and the keys that sort `values` as `comparator` does.
    pub fn analyse(
        b: &'a Builder,
        comparator: &Body,
        values: &[Value],
    ) -> Result<(Order, Vec<Value>)> {
        let graph = &comparator.graph;
        let results = graph.result_types();
        ensure!(
            results == [ArrayType::scalar(DType::Bool)],
            "the comparator gives ({}), not a scalar bool",
            results.iter().join(", ")
        );
        let side = |side| values.iter().map(move |&x| Part::Key(side, x));
        let captures = comparator.captures.iter().copied().map(Part::Shared);
        let args = chain!(side(Side::Left), side(Side::Right), captures).collect_vec();

        let mut comparison = Self {
            b,
            constants: FxHashMap::default(),
            maps: FxHashMap::default(),
            keys: Vec::new(),
            terms: Vec::new(),
        };
        let result = comparison.graph(graph, &args)?[0];
        let result = comparison.term(result)?;
        let (order, keys) = comparison.order(result)?;
        let shape = b.shape(values[0]);
        let keys = keys.into_iter().map(|key| b.broadcast(key, &shape));
        Ok((order, keys.try_collect()?))
    }

    fn graph(&mut self, graph: &Graph, args: &[Part]) -> Result<Vec<Part>> {
        let b = self.b;
        b.rewrite(graph, args, |node, operands| self.node(node, operands))
    }

    fn node(&mut self, node: &Node, operands: &[Part]) -> Result<Vec<Part>> {
        ensure!(
            self.terms.len() < MAX_TERMS,
            Unsupported: "the comparator is past the limit of {MAX_TERMS} scalar ops"
        );
        let is_scalar = node.types.iter().all(|ty| ty.len() == 1);
        let as_shared = |part: &Part| match *part {
            Part::Shared(value) => Some(value),
            _ => None,
        };
        let shared: Option<Vec<_>> = operands.iter().map(as_shared).collect();
        Ok(match (&node.op, shared) {
            (Op::Constant(array), _) if array.ty().ndim() == 0 => {
                vec![Part::Shared(self.constant(array.get(0))?)]
            }
            (&Op::Map(op), _) if node.types[0].ndim() == 0 => vec![self.map(op, operands)?],
            (_, Some(shared)) => {
                let results = self.b.copy(node, &shared)?;
                results.into_iter().map(Part::Shared).collect()
            }
            (&Op::Map(op), _) if is_scalar => vec![self.map(op, operands)?],
            (Op::View(_) | Op::Reshape(_) | Op::Shard(_), _) if is_scalar => operands.to_vec(),
            (Op::Transform(Transform::StopGradient), _) => operands.to_vec(),
            // Both sides are computed, which is safe as every op is total.
            (Op::If(branch), _) if is_scalar => {
                let then = self.graph(&branch.then, &operands[1..])?;
                let otherwise = self.graph(&branch.otherwise, &operands[1..])?;
                izip!(then, otherwise)
                    .map(|(a, b)| self.map(ScalarOp::Select, &[operands[0], a, b]))
                    .try_collect()?
            }
            _ => bail!(
                Unsupported: "a comparator may apply only elementwise ops and branches to its scalars"
            ),
        })
    }

    fn constant(&mut self, scalar: Scalar) -> Result<Value> {
        if let Some(&known) = self.constants.get(&scalar) {
            return Ok(known);
        }
        let value = self.b.constant(scalar)?;
        self.constants.insert(scalar, value);
        Ok(value)
    }

    fn map(&mut self, op: ScalarOp, operands: &[Part]) -> Result<Part> {
        let mut sides = Vec::new();
        let mut arrays = Vec::new();
        for &operand in operands {
            match operand {
                Part::Shared(value) => arrays.push(self.b.reshape(value, &[])?),
                Part::Key(side, value) => {
                    sides.push(side);
                    arrays.push(value);
                }
                Part::Joint(_) => sides.extend([Side::Left, Side::Right]),
            }
        }
        if !sides.iter().all_equal() {
            let args = operands.iter().map(|&part| self.term(part)).try_collect()?;
            return Ok(Part::Joint(self.push(Term::Apply(op, args))));
        }
        let computation = (op, arrays);
        let value = match self.maps.get(&computation) {
            Some(&known) => known,
            None => self.b.map(op, &computation.1)?,
        };
        self.maps.insert(computation, value);
        let as_key = |&side: &Side| Part::Key(side, value);
        Ok(sides.first().map_or(Part::Shared(value), as_key))
    }

    fn term(&mut self, part: Part) -> Result<usize> {
        let term = match part {
            Part::Joint(term) => return Ok(term),
            Part::Shared(value) => match self.b.splat(value) {
                Some(scalar) => Term::Constant(scalar),
                None => Term::Left(self.key(self.b.reshape(value, &[])?)),
            },
            Part::Key(Side::Left, value) => Term::Left(self.key(value)),
            Part::Key(Side::Right, value) => Term::Right(self.key(value)),
        };
        Ok(self.push(term))
    }

    fn push(&mut self, term: Term) -> usize {
        self.terms.push(term);
        self.terms.len() - 1
    }

    fn key(&mut self, value: Value) -> usize {
        let known = self.keys.iter().position(|&key| key == value);
        known.unwrap_or_else(|| {
            self.keys.push(value);
            self.keys.len() - 1
        })
    }

    fn order(self, result: usize) -> Result<(Order, Vec<Value>)> {
        let dtypes = self.keys.iter().map(|&key| self.b.ty(key).dtype);
        let dtypes = dtypes.collect_vec();
        let is_complex = |term: &Term| match *term {
            Term::Left(key) | Term::Right(key) => dtypes[key].is_complex(),
            Term::Constant(scalar) => scalar.dtype().is_complex(),
            Term::Apply(ScalarOp::Cast(dtype), _) => dtype.is_complex(),
            Term::Apply(op, _) => op == ScalarOp::Complex,
        };
        ensure!(
            !self.terms.iter().any(is_complex),
            Unsupported: "a comparator must take real numbers from each side's complex ones, \
                          before it combines the sides"
        );
        Ok(match self.lexicographic(result) {
            Some(deciding) => {
                let with_array = |(key, direction)| (direction, self.keys[key]);
                let (directions, keys) = deciding.into_iter().map(with_array).unzip();
                (Order::Keys(directions), keys)
            }
            None => {
                let comparator = Comparator::new(&dtypes, self.terms, result);
                (Order::Comparator(comparator), self.keys)
            }
        })
    }

    /// The keys that decide, in turn. A float that is NaN has none of the outcomes that are tried,
    /// but then the comparator is no order, and any result will do.
    fn lexicographic(&self, result: usize) -> Option<Vec<(usize, Direction)>> {
        let mut outcomes = vec![None; self.keys.len()];
        let mut deciding = Vec::new();
        while self.verdict(result, &outcomes).is_none() {
            let decides = |key: usize| {
                let verdict_if = |outcome| {
                    let mut outcomes = outcomes.clone();
                    outcomes[key] = Some(outcome);
                    self.verdict(result, &outcomes)
                };
                let if_less = verdict_if(Ordering::Less)?;
                let if_greater = verdict_if(Ordering::Greater)?;
                (if_less != if_greater).then(|| (key, Direction::descending_if(if_greater)))
            };
            let mut open = outcomes.iter().positions(Option::is_none);
            let (key, direction) = open.find_map(decides)?;
            deciding.push((key, direction));
            outcomes[key] = Some(Ordering::Equal);
        }
        Some(deciding)
    }

    /// The value of a term, if it follows from how some keys compare from left to right.
    fn verdict(&self, result: usize, outcomes: &[Option<Ordering>]) -> Option<bool> {
        let mut known: Vec<Option<Scalar>> = Vec::new();
        for term in &self.terms {
            known.push(match term {
                Term::Left(_) | Term::Right(_) => None,
                Term::Constant(scalar) => Some(*scalar),
                Term::Apply(op, args) => match self.outcome(*op, args, outcomes) {
                    Some(outcome) => {
                        let difference = Scalar::from(outcome as i64);
                        Some(op.eval(&[difference, Scalar::from(0i64)]))
                    }
                    None => partly_known(*op, &args.iter().map(|&k| known[k]).collect_vec()),
                },
            });
        }
        known[result].map(|verdict| verdict.bits() != 0)
    }

    /// How the operands of a comparison compare, if they are one key on the two sides.
    fn outcome(
        &self,
        op: ScalarOp,
        args: &[usize],
        outcomes: &[Option<Ordering>],
    ) -> Option<Ordering> {
        if !op.is_comparison() {
            return None;
        }
        match (&self.terms[args[0]], &self.terms[args[1]]) {
            (&Term::Left(a), &Term::Right(b)) if a == b => outcomes[a],
            (&Term::Right(a), &Term::Left(b)) if a == b => outcomes[a].map(Ordering::reverse),
            _ => None,
        }
    }
}

/// The value of `op`, if the operands that are known settle it.
fn partly_known(op: ScalarOp, args: &[Option<Scalar>]) -> Option<Scalar> {
    let settled_by = |flag: bool| args.contains(&Some(flag.into()));
    match (op, args) {
        (ScalarOp::And, _) if settled_by(false) => Some(false.into()),
        (ScalarOp::Or, _) if settled_by(true) => Some(true.into()),
        (ScalarOp::Select, &[Some(condition), then, otherwise]) => match condition.bits() {
            0 => otherwise,
            _ => then,
        },
        _ => Some(op.eval(&args.iter().copied().collect::<Option<Vec<_>>>()?)),
    }
}
