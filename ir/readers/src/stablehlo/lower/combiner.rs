//! The scalar bodies of reductions and scatters, as [`Combiner`]s.
//!
//! StableHLO gives a reduction an initial value that need not be an identity, whereas a primitive
//! may fold its identity in any number of times. [`Reducer::reduce`] bridges the two: the initial
//! value counts exactly once.

use itertools::{Itertools, izip};

use super::Site;
use crate::stablehlo::limits::MAX_TERMS;
use crate::stablehlo::text::Region;
use irc_ir::op::{Reduce, Scan};
use irc_ir::{
    Builder, Combiner, DType, Graph, Op, Result, Scalar, ScalarOp, Term, Value, bail, ensure,
};

/// A function from two tuples of scalars to one.
pub struct Reducer {
    /// Its identity is a placeholder that gives the dtypes.
    function: Combiner,
}

/// Terms, as they are made.
struct Terms(Vec<Term>);

impl Terms {
    /// The parameters of a function of two tuples of `count`.
    fn new(count: usize) -> Self {
        Self(
            (0..count)
                .map(Term::Left)
                .chain((0..count).map(Term::Right))
                .collect(),
        )
    }

    fn push(&mut self, term: Term) -> usize {
        self.0.push(term);
        self.0.len() - 1
    }

    fn apply(&mut self, op: ScalarOp, args: &[usize]) -> usize {
        self.push(Term::Apply(op, args.to_vec()))
    }

    /// Appends a graph of scalars. Both sides of a branch are computed, which is safe as every op
    /// is total.
    fn inline(&mut self, graph: &Graph, args: &[usize]) -> Result<Vec<usize>> {
        Builder::new().rewrite(graph, args, |node, operands| {
            ensure!(
                self.0.len() < MAX_TERMS,
                Unsupported: "the body is past the limit of {MAX_TERMS} scalar ops"
            );
            let is_scalar = node.types.iter().all(|ty| ty.len() == 1);
            Ok(match &node.op {
                Op::Constant(array) if is_scalar => vec![self.push(Term::Constant(array.get(0)))],
                Op::Map(op) if is_scalar => vec![self.apply(*op, operands)],
                Op::View(_) | Op::Reshape(_) | Op::Shard(_) if is_scalar => operands.to_vec(),
                Op::If(branch) => {
                    let then = self.inline(&branch.then, &operands[1..])?;
                    let otherwise = self.inline(&branch.otherwise, &operands[1..])?;
                    izip!(then, otherwise)
                        .map(|(a, b)| self.apply(ScalarOp::Select, &[operands[0], a, b]))
                        .collect()
                }
                _ => bail!(
                    Unsupported: "the body may hold only elementwise ops and branches, on scalars"
                ),
            })
        })
    }
}

impl Reducer {
    pub fn new<'a>(site: &Site<'a>, region: &Region<'a>) -> Result<Self> {
        let reducer = Self::with_any_results(site, region)?;
        reducer
            .function
            .check(&reducer.function.dtypes().collect_vec())?;
        Ok(reducer)
    }

    /// Only [`apply`](Self::apply) has meaning for a function whose results differ from its
    /// parameters.
    pub fn with_any_results<'a>(site: &Site<'a>, region: &Region<'a>) -> Result<Self> {
        let params = region.param_types();
        let (left, right) = params.split_at(params.len() / 2);
        let is_pair = !left.is_empty() && left == right && left.iter().all(|ty| ty.ndim() == 0);
        ensure!(
            is_pair,
            "the body must take two like tuples of scalars, not ({})",
            params.iter().join(", ")
        );
        let body = site.body(region)?;
        ensure!(body.graph.first_effect().is_none(), Unsupported: "the body may have no effect");
        let mut terms = Terms::new(left.len());
        let mut args = (0..params.len()).collect_vec();
        for &capture in &body.captures {
            let Some(value) = site.b.splat(capture) else {
                bail!(Unsupported: "the body may read only constants from outside")
            };
            args.push(terms.push(Term::Constant(value)));
        }
        let results = terms.inline(&body.graph, &args)?;
        let identity = left.iter().map(|ty| Scalar::zero(ty.dtype)).collect();
        Ok(Self {
            function: Combiner {
                identity,
                terms: terms.0,
                results,
            },
        })
    }

    pub fn arity(&self) -> usize {
        self.function.identity.len()
    }

    /// `values` in the dtypes of the body, which may be wider.
    pub fn promote(&self, b: &Builder, values: &[Value]) -> Result<Vec<Value>> {
        ensure!(
            values.len() == self.arity(),
            "the body combines {} values, not {}",
            self.arity(),
            values.len()
        );
        izip!(values, self.function.dtypes())
            .map(|(&value, dtype)| b.cast(value, dtype))
            .collect()
    }

    /// Runs it elementwise on two tuples of arrays, which broadcast.
    pub fn apply(&self, b: &Builder, left: &[Value], right: &[Value]) -> Result<Vec<Value>> {
        let shape = b.shape(right[0]);
        let results = self.function.run(
            left,
            right,
            |value| b.constant(value),
            |op, args| b.map(op, args),
        )?;
        results
            .into_iter()
            .map(|result| b.broadcast(result, &shape))
            .collect()
    }

    /// The op, if the body is one that [`Combiner::simple`] takes.
    pub fn as_simple(&self) -> Option<ScalarOp> {
        use ScalarOp::*;
        let [result] = self.function.results[..] else {
            return None;
        };
        match &self.function.terms[result] {
            Term::Apply(op @ (Add | Mul | Min | Max | And | Or | Xor), args)
                if args == &[0, 1] || args == &[1, 0] =>
            {
                Some(*op)
            }
            _ => None,
        }
    }

    /// `None` if it overwrites.
    pub fn for_scatter(&self) -> Option<Combiner> {
        match self.as_simple() {
            Some(op) => Some(Combiner::simple(op, self.function.identity[0].dtype())),
            None => (self.function.results != [1]).then(|| self.function.clone()),
        }
    }

    /// Whether `inits` is known to be the identity of a simple body.
    fn has_identity(&self, b: &Builder, inits: &[Value]) -> bool {
        let identity = |op| Combiner::simple(op, b.ty(inits[0]).dtype).identity[0];
        self.as_simple()
            .is_some_and(|op| b.splat(inits[0]) == Some(identity(op)))
    }

    /// The body with `inits` as its identity, if folding them in many times is the same as folding
    /// them in once.
    fn idempotent(&self, b: &Builder, inits: &[Value]) -> Option<Combiner> {
        let identity: Vec<_> = inits
            .iter()
            .map(|&init| b.splat(init))
            .collect::<Option<_>>()?;
        let twice = self
            .function
            .run::<_, ()>(&identity, &identity, Ok, |op, args| Ok(op.eval(args)))
            .ok()?;
        (twice == identity).then(|| Combiner {
            identity,
            ..self.function.clone()
        })
    }

    /// JAX's `argmin` or `argmax` finds the first NaN only when folded in order. This one does in
    /// any order.
    fn arg_extreme(&self) -> Option<Combiner> {
        use ScalarOp::*;
        let (value, position) = self.function.dtypes().collect_tuple()?;
        let is_spelled_with = |beats| {
            let mut terms = Terms::new(2);
            let [a, i, b, j] = [0, 1, 2, 3];
            let better = terms.apply(beats, &[a, b]);
            let is_nan = terms.apply(Ne, &[a, a]);
            let keep_value = terms.apply(Or, &[better, is_nan]);
            let tied = terms.apply(Eq, &[a, b]);
            let earlier = terms.apply(Lt, &[i, j]);
            let wins_tie = terms.apply(And, &[tied, earlier]);
            let keep_position = terms.apply(Or, &[keep_value, wins_tie]);
            let results = [
                terms.apply(Select, &[keep_value, a, b]),
                terms.apply(Select, &[keep_position, i, j]),
            ];
            self.function.terms == terms.0 && self.function.results == results
        };
        let (op, _) = [(Min, Lt), (Max, Gt)]
            .into_iter()
            .find(|&(_, beats)| is_spelled_with(beats))?;
        position
            .is_integer()
            .then(|| Combiner::arg_extreme(op, value, position))
    }

    /// The body on tuples with one more member, which says whether they hold anything. That gives
    /// it an identity.
    fn with_presence(&self) -> Combiner {
        let count = self.arity();
        let mut terms = Terms::new(count + 1);
        let left = (0..=count).collect_vec();
        let right = (count + 1..2 * count + 2).collect_vec();
        let mut places = Vec::new();
        for term in &self.function.terms {
            places.push(match term {
                Term::Left(k) => left[*k],
                Term::Right(k) => right[*k],
                Term::Constant(_) => terms.push(term.clone()),
                Term::Apply(op, args) => {
                    terms.apply(*op, &args.iter().map(|&k| places[k]).collect_vec())
                }
            });
        }
        let mut results = Vec::new();
        for (k, &both) in self.function.results.iter().enumerate() {
            let with_left = terms.apply(ScalarOp::Select, &[right[count], places[both], left[k]]);
            results.push(terms.apply(ScalarOp::Select, &[left[count], with_left, right[k]]));
        }
        results.push(terms.apply(ScalarOp::Or, &[left[count], right[count]]));
        Combiner {
            identity: [&self.function.identity[..], &[Scalar::zero(DType::Bool)]].concat(),
            terms: terms.0,
            results,
        }
    }

    /// Folds `dims` of `arrays` away, from `inits`.
    pub fn reduce(
        &self,
        b: &Builder,
        arrays: &[Value],
        inits: &[Value],
        dims: &[usize],
    ) -> Result<Vec<Value>> {
        let shape = b.shape(arrays[0]);
        let dims = dims.iter().copied().sorted().collect_vec();
        if dims.iter().any(|&dim| shape[dim] == 0) {
            let kept = (0..shape.len())
                .filter(|dim| !dims.contains(dim))
                .map(|dim| shape[dim])
                .collect_vec();
            return inits.iter().map(|&init| b.broadcast(init, &kept)).collect();
        }
        let folded = if dims.is_empty() {
            arrays.to_vec()
        } else if let Some(op) = self.as_simple() {
            vec![b.reduce(op, arrays[0], &dims)?]
        } else if let Some(combiner) = self.arg_extreme().or_else(|| self.idempotent(b, inits)) {
            b.node(Op::Reduce(Reduce { dims, combiner }), arrays)?
        } else {
            let operands = [arrays, &[b.full(&shape, true.into())?]].concat();
            b.node(
                Op::Reduce(Reduce {
                    dims,
                    combiner: self.with_presence(),
                }),
                &operands,
            )?[..self.arity()]
                .to_vec()
        };
        self.starting_from(b, inits, folded)
    }

    /// The running fold along `dim`, unless it matters how many times `inits` is folded in.
    pub fn scan(
        &self,
        b: &Builder,
        arrays: &[Value],
        inits: &[Value],
        dim: usize,
        reverse: bool,
    ) -> Result<Option<Vec<Value>>> {
        let scanned = match (self.idempotent(b, inits), self.as_simple()) {
            (None, _) => return Ok(None),
            (_, Some(op)) => vec![b.scan(op, arrays[0], dim, reverse)?],
            (Some(combiner), None) => b.node(
                Op::Scan(Scan {
                    dim,
                    reverse,
                    combiner,
                }),
                arrays,
            )?,
        };
        self.starting_from(b, inits, scanned).map(Some)
    }

    /// Folds `inits` into `values`.
    pub fn starting_from(
        &self,
        b: &Builder,
        inits: &[Value],
        values: Vec<Value>,
    ) -> Result<Vec<Value>> {
        if self.has_identity(b, inits) {
            Ok(values)
        } else {
            self.apply(b, inits, &values)
        }
    }
}
