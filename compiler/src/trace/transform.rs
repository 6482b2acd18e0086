//! Batching and derivatives. They compose with each other and with everything else, to any order.

use std::cell::Cell;

use irc_ir::{DType, SourceLoc, ensure};
use irc_readers::program::Operation;

use super::body::{Body, apply_nested, check_alike};
use super::operand::{int, operands};
use super::{Array, apply, attempt, flatten};
use crate::Traced;
use crate::error::caller;

/// `f` applied to each slice along axis 0 of every argument. The results are stacked along axis 0.
///
/// What `f` captures is the same for all slices.
///
/// ```
/// use irc::prelude::*;
///
/// let compiler = Compiler::new()?;
/// let norms = compiler.jit(vmap(|row: Array| (row * row).sum().sqrt()));
/// let rows = compiler.array_from_slice([2, 2], [], &[3.0, 4.0, 5.0, 12.0])?;
/// assert_eq!(norms.call(rows)?.to_vec::<f64>()?, [5.0, 13.0]);
/// # Ok::<(), irc::Error>(())
/// ```
#[track_caller]
pub fn vmap<A: Traced, R: Traced>(f: impl Fn(A) -> R) -> impl Fn(A) -> R {
    mapped(Operation::Vmap { in_axes: None }, f)
}

/// As [`vmap`], with an axis for each leaf of the argument. `None` passes that leaf whole.
#[track_caller]
pub fn vmap_axes<A: Traced, R: Traced>(
    axes: impl IntoIterator<Item = Option<isize>>,
    f: impl Fn(A) -> R,
) -> impl Fn(A) -> R {
    mapped(
        Operation::Vmap {
            in_axes: Some(axes.into_iter().map(|axis| axis.map(int)).collect()),
        },
        f,
    )
}

/// `f` as the body of an op that has one operand for each parameter, and one result for each
/// result.
#[track_caller]
pub(super) fn mapped<A: Traced, R: Traced>(op: Operation, f: impl Fn(A) -> R) -> impl Fn(A) -> R {
    let loc = caller();
    move |args| {
        let mut body = Body::new(&args, &f);
        let results = apply_nested(
            op.clone(),
            &operands(&[], flatten(&args).1),
            [&mut body],
            &loc,
        );
        body.into_structure().fill::<R, _>(results)
    }
}

/// Forward mode: `f(primals)`, and its derivative in the direction of `tangents`.
#[track_caller]
pub fn jvp<A: Traced, R: Traced>(f: impl FnOnce(A) -> R, primals: A, tangents: A) -> (R, R) {
    let loc = caller();
    let mut body = Body::new(&primals, f);
    let (structure, primals) = flatten(&primals);
    let (seeds, tangents) = flatten(&tangents);
    check_alike(
        "jvp",
        [(&structure, "the primals"), (&seeds, "the tangents")],
        &loc,
    );
    let mut results = apply_nested(
        Operation::Jvp {},
        &operands(&[], [primals, tangents].concat()),
        [&mut body],
        &loc,
    );
    let structure = body.into_structure();
    (
        structure.fill::<R, _>(&mut results),
        structure.fill::<R, _>(results),
    )
}

/// Reverse mode: `f(primals)`, and `cotangents` times its Jacobian.
///
/// A [`repeat`](crate::repeat) inside `f` keeps checkpoints by itself, within
/// [`checkpoint_memory`](crate::CompilerBuilder::checkpoint_memory).
#[track_caller]
pub fn vjp<A: Traced, R: Traced>(f: impl FnOnce(A) -> R, primals: A, cotangents: R) -> (R, A) {
    pull_back(f, primals, cotangents, &caller())
}

fn pull_back<A: Traced, R: Traced>(
    f: impl FnOnce(A) -> R,
    primals: A,
    cotangents: R,
    loc: &SourceLoc,
) -> (R, A) {
    let (outputs, cotangents) = flatten(&cotangents);
    let mut body = Body::new(&primals, f).returning(&outputs, "the cotangents");
    let (inputs, primals) = flatten(&primals);
    let mut results = apply_nested(
        Operation::Vjp {},
        &operands(&[], [primals, cotangents].concat()),
        [&mut body],
        loc,
    );
    (
        outputs.fill::<R, _>(&mut results),
        inputs.fill::<A, _>(results),
    )
}

/// The gradient of `f`, which gives a float scalar, with respect to every leaf of its argument.
///
/// What `f` captures is held constant.
///
/// ```
/// use irc::prelude::*;
///
/// let compiler = Compiler::new()?;
/// let curvature = compiler.jit(grad(grad(|x: Array| x * x * x)));
/// assert_eq!(curvature.call(2.0)?.to_scalar::<f64>()?, 12.0);
/// # Ok::<(), irc::Error>(())
/// ```
#[track_caller]
pub fn grad<A: Traced>(f: impl Fn(A) -> Array) -> impl Fn(A) -> A {
    let both = value_and_grad(f);
    move |args| both(args).1
}

/// As [`grad`], with the value of `f` from the same forward pass.
#[track_caller]
pub fn value_and_grad<A: Traced>(f: impl Fn(A) -> Array) -> impl Fn(A) -> (Array, A) {
    let loc = caller();
    move |args| {
        // The seed is made before `f` shows its dtype, so the value passes through `f64`, which
        // holds any float exactly.
        let dtype = Cell::new(DType::F64);
        let cast = |value: Array, to: DType| {
            let op = Operation::Cast { dtype: to };
            let same = dtype.get() == DType::F64;
            if same {
                value
            } else {
                apply_nested(op, &[value.into()], [], &loc)
                    .next()
                    .unwrap_or(value)
            }
        };
        let widened = |args| {
            let value = f(args);
            attempt(&loc, |trace| {
                let ty = trace.ty(value)?;
                ensure!(
                    ty.ndim() == 0 && ty.dtype.is_float(),
                    "grad: the function must give a float scalar, not {ty}"
                );
                dtype.set(ty.dtype);
                Ok(())
            });
            cast(value, DType::F64)
        };
        let (value, gradient) = pull_back(widened, args, Array::scalar(1.0), &loc);
        (cast(value, dtype.get()), gradient)
    }
}

/// The same values, with a derivative of zero.
#[track_caller]
pub fn stop_gradient<T: Traced>(tree: T) -> T {
    let (structure, mut leaves) = flatten(&tree);
    // A closure would lose the caller's place.
    for leaf in &mut leaves {
        *leaf = apply(Operation::StopGradient {}, &[(*leaf).into()]);
    }
    structure.fill::<T, _>(leaves.into_iter())
}
