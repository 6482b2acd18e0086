//! Rust closures that a traced function calls while it runs.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use irc_ir::routine::{self, Block, Closure, ClosureId, Linearity, Routine};
use irc_ir::{ArrayType, Error, Graph, HostArray, Result, SourceLoc, bail, ensure};
use irc_readers::program::{self, Operation};
use itertools::{Itertools, izip};

use super::body::mismatch;
use super::{Array, Trace, attempt, flatten, or_poisoned};
use crate::error::caller;
use crate::tree::{Flat, Leaf, Structure};
use crate::{HostBlock, Sharding, Traced, Tree};

/// What a closure returns. Its error becomes that of the [call](crate::Jit::call), on every rank.
pub type CallbackResult<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A Rust closure that a traced function calls while it runs, from the tree `A` to the tree `R`.
///
/// The closure gets a [`HostBlock`] for each leaf of the argument, and gives an `ndarray` array, a
/// number or a `HostBlock` for each leaf of the result. It runs once for the whole job, on whole
/// arrays, unless it is [`per_block`](Self::per_block). `docs/callbacks.md` has the rules.
///
/// ```
/// use irc::prelude::*;
///
/// let sort = Callback::pure(|x: HostBlock| {
///     let mut elements = x.to_vec::<f64>()?;
///     elements.sort_by(f64::total_cmp);
///     Ok(ndarray::Array1::from(elements))
/// });
/// let log = Callback::effect(|total: HostBlock| {
///     println!("the total is {}", total.to_scalar::<f64>()?);
///     Ok(())
/// });
///
/// let compiler = Compiler::builder().mesh([("x", 2)]).build()?;
/// let sorted = compiler.jit(move |x: Array| {
///     log.call(x.sum(), ());
///     sort.call(x, x)
/// });
/// let x = compiler.array(&[3.0, 1.0, 2.0], ["x"])?;
/// assert_eq!(sorted.call(x)?.to_vec::<f64>()?, [1.0, 2.0, 3.0]);
/// # Ok::<(), irc::Error>(())
/// ```
pub struct Callback<A, R> {
    function: HostFunction,
    has_effect: bool,
    batch: Vec<usize>,
    transpose: Option<Transpose<A>>,
    derivative: Option<Arc<Derivative<A, R>>>,
}

type Derivative<A, R> = dyn Fn(A, R, A) -> R + Send + Sync;

struct Transpose<A> {
    function: HostFunction,
    /// Flattens the coefficients of an argument, and the rest of it.
    split: fn(&A) -> [Flat; 2],
}

impl<A: Traced, R: Traced> Callback<A, R> {
    /// A function of its argument alone. irc may call it less or more often than it is written, and
    /// in any order.
    #[track_caller]
    pub fn pure<X, Y>(f: impl Fn(X) -> CallbackResult<Y> + Send + Sync + 'static) -> Self
    where
        X: Tree<With<Array> = A> + Tree<With<HostBlock> = X>,
        Y: Tree<With<Array> = R>,
    {
        Self {
            function: HostFunction::new::<X, Y>(f),
            has_effect: false,
            batch: Vec::new(),
            transpose: None,
            derivative: None,
        }
    }

    /// A closure that prints, writes, reads or counts. It runs exactly once each time that the
    /// function reaches it, and in order with the function's other effects.
    #[track_caller]
    pub fn effect<X, Y>(f: impl Fn(X) -> CallbackResult<Y> + Send + Sync + 'static) -> Self
    where
        X: Tree<With<Array> = A> + Tree<With<HostBlock> = X>,
        Y: Tree<With<Array> = R>,
    {
        Self {
            has_effect: true,
            ..Self::pure::<X, Y>(f)
        }
    }

    /// Lets the arrays stay split along these axes. The closure then runs once for each block, in
    /// the process that holds it, and gives the same block of each result.
    ///
    /// The results, and the arguments other than scalars, must agree in their extents along these
    /// axes. Along the others they are whole.
    pub fn per_block(self, axes: impl IntoIterator<Item = usize>) -> Self {
        let batch = axes.into_iter().collect();
        Self { batch, ..self }
    }

    /// Gives it a derivative. `rule(argument, result, tangent)` is traced, and returns the tangent
    /// of the result.
    ///
    /// The rule must be linear in `tangent`, capture no array and have no effect. It may call other
    /// callbacks; for reverse mode, those that take the tangent must be [`linear`](Self::linear).
    pub fn with_derivative(self, rule: impl Fn(A, R, A) -> R + Send + Sync + 'static) -> Self {
        Self {
            derivative: Some(Arc::new(rule)),
            ..self
        }
    }

    /// Inside a traced function, calls the closure on `args`.
    ///
    /// The results have the dtypes and shapes of `like`, whose leaves are [`Array`]s,
    /// [`ArrayType`](crate::ArrayType)s or numbers. It is `()` if there are none.
    #[track_caller]
    pub fn call(&self, args: A, like: impl Tree<With<Array> = R>) -> R {
        let loc = caller();
        let like = Flat::of(&like);
        let results = attempt(&loc, |trace| {
            let results = self.record(trace, &args, &like, &loc);
            results.map_err(|error| error.context("callback"))
        });
        like.structure.fill::<R, _>(or_poisoned(results))
    }

    fn record(&self, trace: &Trace, args: &A, like: &Flat, loc: &SourceLoc) -> Result<Vec<Array>> {
        let (structure, leaves) = flatten(args);
        let structures = [&structure, &like.structure];
        let arg_types: Vec<_> = leaves.iter().map(|&leaf| trace.ty(leaf)).try_collect()?;
        let described = like.leaves.iter().map(|leaf| describe(trace, leaf));
        let (result_types, shardings): (Vec<_>, Vec<_>) = described.try_collect()?;

        let linearity = self.transpose.as_ref().map(|transpose| {
            let [coefficients, linear] = (transpose.split)(args);
            let given = coefficients.structure.followed_by(&like.structure);
            Linearity {
                coefficients: coefficients.leaves.len(),
                transpose: trace.bind(&transpose.function, [&given, &linear.structure]),
            }
        });
        let derivative = self.derivative.as_deref().map(|rule| {
            trace_derivative(trace, rule, structures, [&arg_types, &result_types], loc)
        });
        let routine = Routine::Callback(routine::Callback {
            closure: trace.bind(&self.function, structures),
            batch: self.batch.clone(),
            has_effect: self.has_effect,
            linearity,
            complex: Default::default(),
            derivative: derivative.transpose()?.map(Arc::new),
            result_types,
        });
        let results = trace.tracer.call(routine, &trace.vars(&leaves)?, loc)?;

        let constrained = |(result, sharding): (Array, Sharding)| {
            if sharding == Sharding::default() {
                return Ok(result);
            }
            let sharding = sharding.to_spec();
            let op = Operation::Shard { sharding };
            Ok(trace.apply(op, &[result.into()], Vec::new(), loc)?[0])
        };
        let results = izip!(trace.arrays(&results), shardings);
        results.map(constrained).collect()
    }
}

impl<C: Traced, A: Traced, R: Traced> Callback<(C, A), R> {
    /// A pure callback of a pair, which is linear in the second member. The first holds any
    /// coefficients, or is `()`.
    ///
    /// `transpose` takes the coefficients and a tree like the result. With it, the callback has
    /// derivatives of every order with respect to the second member, in both modes.
    #[track_caller]
    pub fn linear<X, Y, U, V>(
        apply: impl Fn(X) -> CallbackResult<Y> + Send + Sync + 'static,
        transpose: impl Fn(U) -> CallbackResult<V> + Send + Sync + 'static,
    ) -> Self
    where
        X: Tree<With<Array> = (C, A)> + Tree<With<HostBlock> = X>,
        Y: Tree<With<Array> = R>,
        U: Tree<With<Array> = (C, R)> + Tree<With<HostBlock> = U>,
        V: Tree<With<Array> = A>,
    {
        let transpose = Some(Transpose {
            function: HostFunction::new::<U, V>(transpose),
            split: |(coefficients, rest): &(C, A)| [Flat::of(coefficients), Flat::of(rest)],
        });
        Self {
            transpose,
            ..Self::pure::<X, Y>(apply)
        }
    }
}

/// The type of a result, and its sharding if one is named.
fn describe(trace: &Trace, like: &Leaf) -> Result<(ArrayType, Sharding)> {
    let given = |ty: &crate::ArrayType| (ty.to_ir(), ty.sharding().clone());
    let unsharded = |ty| (ty, Sharding::default());
    let (ty, sharding) = match like {
        Leaf::Traced(array) => unsharded(trace.ty(*array)?),
        Leaf::Scalar(value) => unsharded(ArrayType::scalar(value.dtype())),
        Leaf::Host(array) => unsharded(array.ty().clone()),
        Leaf::Device(array) => given(&array.ty()),
        Leaf::Type(ty) => given(ty),
    };
    ty.check()?;
    Ok((ty, sharding))
}

/// `structures` and `types` are those of the argument and of the result.
fn trace_derivative<A: Traced, R: Traced>(
    trace: &Trace,
    rule: &Derivative<A, R>,
    structures: [&Structure; 2],
    [arg_types, result_types]: [&[ArrayType]; 2],
    loc: &SourceLoc,
) -> Result<Graph> {
    let params = [arg_types, result_types, arg_types].concat();
    let body = program::Closure::new(params.len(), |params| {
        let mut leaves = trace.arrays(params).into_iter();
        let argument = structures[0].fill::<A, _>(&mut leaves);
        let result = structures[1].fill::<R, _>(&mut leaves);
        let tangent = structures[0].fill::<A, _>(leaves);
        let (structure, tangents) = flatten(&rule(argument, result, tangent));
        if structure != *structures[1] {
            return Err(mismatch("the derivative", "the result"));
        }
        trace.vars(&tangents)
    });
    let traced = trace.tracer.body(&params, body, loc)?;
    if !traced.captures.is_empty() {
        let error = Error::new("the derivative reads an array from outside");
        return Err(error.with_help("make that array an argument of the callback"));
    }
    ensure!(
        traced.graph.first_effect().is_none(),
        Unsupported: "the derivative has an effect"
    );
    let types = traced.graph.result_types();
    ensure!(
        types == result_types,
        "the derivative gives ({}), not ({})",
        types.iter().join(", "),
        result_types.iter().join(", ")
    );
    Ok(traced.graph)
}

type OnLeaves = dyn Fn(&Structure, Vec<Block>) -> CallbackResult<Flat> + Send + Sync;

/// A closure over trees, as one over the leaves of a tree with a given structure.
#[derive(Clone)]
struct HostFunction {
    run: Arc<OnLeaves>,
    /// Where the user made it.
    loc: SourceLoc,
}

impl HostFunction {
    #[track_caller]
    fn new<X: Tree<With<HostBlock> = X>, Y: Tree>(
        f: impl Fn(X) -> CallbackResult<Y> + Send + Sync + 'static,
    ) -> Self {
        let run = move |structure: &Structure, blocks: Vec<Block>| {
            let args = structure.fill::<X, _>(blocks.into_iter().map(HostBlock));
            Ok(Flat::of(&f(args)?))
        };
        Self {
            run: Arc::new(run),
            loc: caller(),
        }
    }

    /// A panic becomes an error, since other ranks are waiting to hear how the closure ended.
    fn apply(&self, [args, result]: &[Structure; 2], blocks: Vec<Block>) -> Result<Vec<HostArray>> {
        let flat = match catch_unwind(AssertUnwindSafe(|| (self.run)(args, blocks))) {
            Ok(Ok(flat)) => flat,
            Ok(Err(error)) => return Err(from_failure(&*error)),
            Err(panic) => return Err(from_panic(&*panic)),
        };
        if flat.structure != *result {
            return Err(mismatch("the closure's result", "the declared one"));
        }
        let on_host = |leaf| match leaf {
            Leaf::Host(array) => Ok(*array),
            Leaf::Scalar(value) => Ok(value.into()),
            Leaf::Device(_) | Leaf::Traced(_) | Leaf::Type(_) => {
                bail!("the closure must give `ndarray` arrays, numbers or `HostBlock`s")
            }
        };
        flat.leaves.into_iter().map(on_host).collect()
    }
}

/// An error of irc's own keeps its kind, its advice and any place.
fn from_failure(error: &(dyn std::error::Error + 'static)) -> Error {
    match error.downcast_ref::<crate::Error>() {
        Some(own) => own.as_ir().clone(),
        None => Error::new(error.to_string()),
    }
}

fn from_panic(panic: &(dyn Any + Send)) -> Error {
    // This is how the runtime refuses a collective call.
    if let Some(error) = panic.downcast_ref::<Error>() {
        return error.clone();
    }
    let owned = || panic.downcast_ref().map(String::as_str);
    let message = panic.downcast_ref().copied().or_else(owned);
    Error::new(format!("the closure panicked: {}", message.unwrap_or("?")))
}

/// A closure that a trace has called, with the structures of its argument and its result.
pub(super) struct Binding {
    function: HostFunction,
    structures: [Structure; 2],
}

impl Binding {
    pub fn into_closure(self) -> Closure {
        Closure {
            loc: self.function.loc.clone(),
            function: Arc::new(move |blocks| self.function.apply(&self.structures, blocks)),
        }
    }
}

impl Trace {
    /// Equal uses of a closure get one id, so that equal pure calls can be merged.
    fn bind(&self, function: &HostFunction, structures: [&Structure; 2]) -> ClosureId {
        let mut bindings = self.bindings.borrow_mut();
        let is_same = |known: &Binding| {
            Arc::ptr_eq(&known.function.run, &function.run)
                && known.structures.each_ref() == structures
        };
        let position = bindings.iter().position(is_same).unwrap_or_else(|| {
            bindings.push(Binding {
                function: function.clone(),
                structures: structures.map(Structure::clone),
            });
            bindings.len() - 1
        });
        ClosureId(position)
    }
}

impl<A, R> Clone for Callback<A, R> {
    fn clone(&self) -> Self {
        let transpose = self.transpose.as_ref().map(|transpose| Transpose {
            function: transpose.function.clone(),
            split: transpose.split,
        });
        Self {
            function: self.function.clone(),
            has_effect: self.has_effect,
            batch: self.batch.clone(),
            transpose,
            derivative: self.derivative.clone(),
        }
    }
}

impl<A, R> fmt::Debug for Callback<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Callback({})", self.function.loc)
    }
}
