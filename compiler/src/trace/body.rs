//! Closures over trees as the bodies of ops, which know only lists.

use irc_ir::{Error, SourceLoc};
use irc_readers::program::{Closure, Operation, Var};

use super::{Array, Flattened, Operand, Trace, attempt, flatten, or_poisoned};
use crate::Traced;
use crate::tree::Structure;

type Run<'f> = Box<dyn FnOnce(Vec<Array>) -> Flattened + 'f>;

pub(super) struct Body<'f> {
    params: usize,
    /// Until it has run.
    run: Option<Run<'f>>,
    /// The structure that the result must have, and what has that structure.
    wanted: Option<(Structure, &'static str)>,
    result: Structure,
}

impl<'f> Body<'f> {
    /// `f` is given a tree with the structure of `like`.
    pub fn new<A: Traced, R: Traced>(like: &A, f: impl FnOnce(A) -> R + 'f) -> Self {
        let (structure, leaves) = flatten(like);
        let run = move |args: Vec<Array>| flatten(&f(structure.fill::<A, _>(args.into_iter())));
        Self {
            params: leaves.len(),
            run: Some(Box::new(run)),
            wanted: None,
            result: Structure::default(),
        }
    }

    /// Requires the result to have the structure of `what`.
    pub fn returning(self, structure: &Structure, what: &'static str) -> Self {
        Self {
            wanted: Some((structure.clone(), what)),
            ..self
        }
    }

    /// The structure of the result. If a mistake kept the body from running, it runs now, on
    /// poisoned arrays.
    pub fn into_structure(self) -> Structure {
        self.run
            .map_or(self.result, |run| run(vec![Array::POISONED; self.params]).0)
    }

    fn closure<'a>(&'a mut self, trace: &'a Trace, op: &'static str) -> Closure<'a, Var> {
        Closure::new(self.params, move |params| {
            let results;
            (self.result, results) =
                self.run.take().expect("a body runs once")(trace.arrays(params));
            match &self.wanted {
                Some((wanted, what)) if *wanted != self.result => {
                    Err(mismatch("the body's result", what))
                }
                _ => trace.vars(&results),
            }
            .map_err(|error| error.context(op))
        })
    }
}

pub(super) fn mismatch(first: &str, second: &str) -> Error {
    Error::new(format!(
        "{first} and {second} differ in a length, a key or a static value"
    ))
}

/// Applies an op that has bodies, and returns its results followed by poisoned arrays.
pub(super) fn apply_nested<const N: usize>(
    op: Operation,
    args: &[Operand],
    bodies: [&mut Body; N],
    loc: &SourceLoc,
) -> impl Iterator<Item = Array> + use<N> {
    or_poisoned(attempt(loc, |trace| {
        let closures = bodies
            .into_iter()
            .map(|body| body.closure(trace, op.name()))
            .collect();
        trace.apply(op, args, closures, loc)
    }))
}

/// Records a mistake unless two trees have one structure.
pub(super) fn check_alike(op: &str, [a, b]: [(&Structure, &str); 2], loc: &SourceLoc) {
    attempt(loc, |_| {
        if a.0 == b.0 {
            Ok(())
        } else {
            Err(mismatch(a.1, b.1).context(op))
        }
    });
}
