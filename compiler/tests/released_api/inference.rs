//! Code that leaves types to inference. A new `impl` changes no signature, but can make it
//! ambiguous.

use irc::prelude::*;
use irc::{Result, Slice};

fn literals(u: Array) -> Array {
    let scaled = (2.0 * u).sum() + (u * 2.0).sum() + (u << 1).sum();
    let chosen = (true & u.less(0)).select(1.0, -1);
    let moved = u.roll(-1, 0).reshape([2, -1]).broadcast([3, 2, 2]);
    scaled + chosen + moved + Array::zeros(DType::F64, []) + Array::scalar(1.0)
}

fn empty_and_borrowed_arguments(compiler: &Compiler) -> Result<DeviceArray> {
    let replicated = compiler.array(&[0.0, 1.0], [])?;
    let split = compiler.array_from_fn([4, 4], ["x", "_"], |[i, j]| (i + j) as f32)?;
    let step = compiler.jit(|(u, v, dt): (Array, Array, Array)| repeat(10, u, |u| u + dt * v));
    step.call((&replicated, split, 0.1))
}

#[test]
fn the_slice_macro_takes_every_released_form() {
    let n = 4_usize;
    let slices: [Slice; 7] = s![.., 1.., ..n, 1..-1, -1, ..;2, 0..n;n,];
    let expected = [
        Slice::from(..),
        Slice::from(1..),
        Slice::from(..4),
        Slice::from(std::ops::Range { start: 1, end: -1 }),
        Slice::from(-1),
        Slice::from(..).step(2),
        Slice::from(0..4).step(4),
    ];
    assert_eq!(slices, expected);
    let _: [Slice; 0] = irc::s![];
}
