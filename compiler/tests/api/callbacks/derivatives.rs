//! Derivatives through closures, judged by those of the same functions written in ops.

use irc::ndarray::Axis;
use irc::prelude::*;

use super::{compilers, counting};
use crate::support::values;

type Function = Box<dyn Fn(Array) -> Array + Send + Sync>;

/// Checks that `transform` makes the same of both functions. All their values are exact.
#[track_caller]
fn agree(make: fn() -> [Function; 2], transform: fn(&dyn Fn(Array) -> Array, Array) -> Array) {
    for compiler in compilers() {
        let [called, compiled] = make().map(|f| {
            let function = compiler.jit(move |x: Array| transform(&f, x));
            values(&function.call(counting(&compiler, 4)).unwrap())
        });
        assert!(compiled.iter().any(|&x| x != 0.0));
        assert_eq!(called, compiled, "on {compiler:?}");
    }
}

/// `x³`, with a rule that uses its result, a transform, and ops that linearisation never makes.
fn cubes() -> [Function; 2] {
    let cube = Callback::pure(|x: HostBlock| Ok(x.to_ndarray::<f64>()?.mapv(|x| x * x * x)));
    let cube = cube.per_block([0]).with_derivative(|x, cube, dx| {
        let slope = vmap(|(x, cube): (Array, Array)| cube / x + 3 * x * x)((x, cube));
        slope * dx - x * x * dx
    });
    [Box::new(move |x| cube.call(x, x)), Box::new(|x| x * x * x)]
}

/// The running sum of `weights · x`.
fn weighted_sums() -> Callback<(Array, Array), Array> {
    Callback::linear(
        |(weights, x): (HostBlock, HostBlock)| {
            let mut sums = weights.to_ndarray::<f64>()? * x.to_ndarray::<f64>()?;
            sums.accumulate_axis_inplace(Axis(0), |&before, sum| *sum += before);
            Ok(sums)
        },
        |(weights, y): (HostBlock, HostBlock)| {
            let mut sums = y.to_ndarray::<f64>()?;
            sums.invert_axis(Axis(0));
            sums.accumulate_axis_inplace(Axis(0), |&before, sum| *sum += before);
            sums.invert_axis(Axis(0));
            Ok(weights.to_ndarray::<f64>()? * sums)
        },
    )
}

/// A square of a linear map, whose coefficients vary with `x` but have no derivative.
fn linear_maps() -> [Function; 2] {
    let sums = weighted_sums();
    let square = |x: Array| x * x;
    [
        Box::new(move |x| square(sums.call((stop_gradient(x), x), x))),
        Box::new(move |x| square((stop_gradient(x) * x).cumsum(0))),
    ]
}

/// A solver that is not linear, with a rule that calls its linear part.
fn solvers() -> [Function; 2] {
    let sums = weighted_sums();
    let solve = Callback::pure(|x: HostBlock| {
        let mut sums = x.to_ndarray::<f64>()?.mapv(|x| x * x);
        sums.accumulate_axis_inplace(Axis(0), |&before, sum| *sum += before);
        Ok(sums)
    });
    let solve = solve.with_derivative(move |x, _, dx| sums.call((2 * x, dx), x));
    [
        Box::new(move |x| solve.call(x, x)),
        Box::new(|x| (x * x).cumsum(0)),
    ]
}

const FUNCTIONS: [fn() -> [Function; 2]; 3] = [cubes, linear_maps, solvers];

fn rows(x: Array) -> Array {
    x + Array::iota(DType::F64, [3, 4], 0)
}

#[test]
fn forward_and_reverse_mode() {
    for make in FUNCTIONS {
        agree(make, |f, x| jvp(f, x, x + 1).1);
        agree(make, |f, x| vjp(f, x, x + 1).1);
        agree(make, |f, x| {
            grad(|x| repeat(2, x, |x| f(x) % 7 + 1).sum())(x)
        });
    }
}

#[test]
fn vmap_inside_and_outside_a_gradient() {
    for make in FUNCTIONS {
        agree(make, |f, x| vmap(grad(|x| f(x).sum()))(rows(x)));
        agree(make, |f, x| grad(|x| vmap(f)(rows(x)).sum())(x));
        agree(make, |f, x| {
            let some = |row: Array| if_else(row.sum().greater(12), || f(row), || row);
            grad(|x| vmap(some)(rows(x)).sum())(x)
        });
    }
}

#[test]
fn lanes_that_share_a_linear_argument_add_their_cotangents() {
    let make = || -> [Function; 2] {
        let sums = weighted_sums();
        let weights = || Array::iota(DType::F64, [3, 4], 0);
        [
            Box::new(move |x| vmap(|w: Array| sums.call((w, x), x))(weights())),
            Box::new(move |x| (weights() * x).cumsum(1)),
        ]
    };
    agree(make, |f, x| grad(|x| f(x).sum())(x));
}

#[test]
fn second_derivatives() {
    for make in [cubes, linear_maps] {
        agree(make, |f, x| jvp(grad(|x| f(x).sum()), x, x).1);
        agree(make, |f, x| grad(|x| grad(|x| f(x).sum())(x).sum())(x));
    }
}

#[test]
fn a_gradient_through_shard_map() {
    for make in FUNCTIONS {
        agree(make, |f, x| {
            let blocks = [["y"].into()];
            grad(|x| shard_map(&blocks, &blocks, f)(x).sum())(x)
        });
    }
}
