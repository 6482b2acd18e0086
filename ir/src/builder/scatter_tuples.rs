//! Scatters into several arrays at once, with a combiner of tuples.
//!
//! The primitive takes one array, so this is a formula in it. The updates of an element are applied
//! one at a time in row-major order, so the combiner need be neither associative nor commutative.

use itertools::{Itertools, izip};

use super::{Builder, Value};
use crate::op::{Gather, Scatter};
use crate::{Combiner, DType, Op, Result, Scalar, ScalarOp, Term, ensure};

/// The number of no update. It is above all others.
const NO_UPDATE: i64 = i64::MAX;

impl Builder {
    /// `arrays` with `updates` merged in at the same `indices`. The combiner of `scatter` takes a
    /// member of a tuple from each array.
    ///
    /// If it mixes the members and `scatter` is not unique, this takes as many passes over the
    /// arrays as the most updates that land on one element.
    pub fn scatter_tuples(
        &self,
        scatter: &Scatter,
        arrays: &[Value],
        updates: &[Value],
        indices: &[Value],
    ) -> Result<Vec<Value>> {
        let share_shape = |values: &[Value]| values.iter().map(|&x| self.shape(x)).all_equal();
        ensure!(
            arrays.len() == updates.len() && share_shape(arrays) && share_shape(updates),
            "the updates ({}) do not match the arrays ({})",
            self.types(updates).iter().join(", "),
            self.types(arrays).iter().join(", ")
        );
        let targets = Targets {
            b: self,
            scatter,
            indices,
        };
        let overwrite = |values: &[Value]| {
            izip!(arrays, values)
                .map(|(&x, &value)| targets.write(x, value, None))
                .collect()
        };
        let Some(combiner) = &scatter.combiner else {
            return overwrite(updates);
        };
        combiner.check(&arrays.iter().map(|&x| self.ty(x).dtype).collect_vec())?;

        let members = (0..arrays.len()).map(|k| combiner.member(k));
        if let Some(members) = members.collect::<Option<Vec<_>>>() {
            return izip!(arrays, updates, members)
                .map(|(&x, &update, member)| targets.write(x, update, member.for_scatter()))
                .collect();
        }
        let domain = self.shape(updates[0]);
        if domain.contains(&0) || self.ty(arrays[0]).is_empty() {
            return Ok(arrays.to_vec());
        }
        if scatter.unique {
            let old: Vec<_> = arrays
                .iter()
                .map(|&x| targets.read(x, &domain))
                .try_collect()?;
            return overwrite(&self.combine(combiner, &old, updates)?);
        }
        targets.in_rounds(combiner, arrays, updates)
    }
}

/// The elements that the updates land on.
struct Targets<'a> {
    b: &'a Builder,
    scatter: &'a Scatter,
    indices: &'a [Value],
}

impl Targets<'_> {
    fn read(&self, x: Value, domain: &[i64]) -> Result<Value> {
        let gather = Gather {
            shape: domain.into(),
            subscripts: self.scatter.subscripts.clone(),
        };
        self.b
            .op(Op::Gather(gather), &[&[x], self.indices].concat())
    }

    fn write(&self, x: Value, updates: Value, combiner: Option<Combiner>) -> Result<Value> {
        let scatter = Scatter {
            combiner,
            ..self.scatter.clone()
        };
        self.b.op(
            Op::Scatter(scatter),
            &[&[x, updates], self.indices].concat(),
        )
    }

    /// In each round, every element takes the first of the updates that it has not had.
    fn in_rounds(
        &self,
        combiner: &Combiner,
        arrays: &[Value],
        updates: &[Value],
    ) -> Result<Vec<Value>> {
        let b = self.b;
        let domain = b.shape(updates[0]);
        let flat_shape = [b.ty(updates[0]).len()];
        let numbers = b.reshape(b.iota(DType::I64, &flat_shape, 0)?, &domain)?;
        let flat_updates: Vec<_> = updates
            .iter()
            .map(|&update| b.reshape(update, &flat_shape))
            .try_collect()?;
        let none = b.full(&b.shape(arrays[0]), Scalar::from(NO_UPDATE))?;
        let first_of = |candidates| {
            let least = Combiner::simple(ScalarOp::Min, DType::I64);
            self.write(none, candidates, Some(least))
        };

        // The state is the number of each element's next update, and then the arrays.
        let any_left = |state: &[Value]| {
            let all_dims = (0..b.ty(none).ndim()).collect_vec();
            b.reduce(ScalarOp::Or, b.ne(state[0], none)?, &all_dims)
        };
        let round = |state: &[Value]| {
            let (turn, old) = (state[0], &state[1..]);
            let is_later = b.gt(numbers, self.read(turn, &domain)?)?;
            let mut next = vec![first_of(b.select(
                is_later,
                numbers,
                b.index(NO_UPDATE)?,
            )?)?];
            let taken: Vec<_> = flat_updates
                .iter()
                .map(|&update| b.take(update, turn, 0))
                .try_collect()?;
            let has_update = b.ne(turn, none)?;
            for (merged, &kept) in izip!(b.combine(combiner, old, &taken)?, old) {
                next.push(b.select(has_update, merged, kept)?);
            }
            Ok(next)
        };
        let start = [&[first_of(numbers)?], arrays].concat();
        Ok(b.while_loop(&start, any_left, round)?.split_off(1))
    }
}

impl Combiner {
    /// What it does to the `k`th member of its tuples, unless that depends on the others.
    fn member(&self, k: usize) -> Option<Self> {
        let mut is_needed = vec![false; self.terms.len()];
        is_needed[self.results[k]] = true;
        for (position, term) in self.terms.iter().enumerate().rev() {
            if let (true, Term::Apply(_, args)) = (is_needed[position], term) {
                args.iter().for_each(|&arg| is_needed[arg] = true);
            }
        }
        let mut terms = vec![Term::Left(0), Term::Right(0)];
        let mut places = vec![0; self.terms.len()];
        for position in is_needed.into_iter().positions(|needed| needed) {
            let mut push = |term| {
                terms.push(term);
                terms.len() - 1
            };
            places[position] = match &self.terms[position] {
                &Term::Left(member) => (member == k).then_some(0)?,
                &Term::Right(member) => (member == k).then_some(1)?,
                &Term::Constant(value) => push(Term::Constant(value)),
                Term::Apply(op, args) => {
                    push(Term::Apply(*op, args.iter().map(|&a| places[a]).collect()))
                }
            };
        }
        Some(Self {
            identity: vec![self.identity[k]],
            terms,
            results: vec![places[self.results[k]]],
        })
    }

    /// A [member](Self::member) in the form that passes recognise: `None` if it overwrites, and
    /// [`simple`](Self::simple) if it can be.
    fn for_scatter(self) -> Option<Self> {
        use ScalarOp::{Add, And, Max, Min, Mul, Or, Xor};
        match &self.terms[self.results[0]] {
            Term::Right(_) => None,
            Term::Apply(op @ (Add | Mul | Min | Max | And | Or | Xor), args)
                if args == &[0, 1] || args == &[1, 0] =>
            {
                Some(Self::simple(*op, self.identity[0].dtype()))
            }
            _ => Some(self),
        }
    }
}
