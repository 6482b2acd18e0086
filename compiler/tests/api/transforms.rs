//! Batching and derivatives over trees.

use irc::prelude::*;

use crate::support::{cases, check, one_device, values};

#[test]
fn batches() {
    check(|| {
        let m = Array::iota(DType::F64, [6], 0).reshape([2, 3]);
        let v = Array::constant(&[1.0, 10.0]);
        let (sums, scaled) = vmap(|(row, k): (Array, Array)| (row.sum(), Some(k * row)))((m, v));
        cases![
            sums => [3, 12],
            scaled.unwrap() => [0, 1, 2, 30, 40, 50],
            vmap_axes([Some(-1), None], |[column, v]: [Array; 2]| (column * v).sum())([m, v])
                => [30, 41, 52],
            vmap(vmap(|x: Array| (x * v).sum()))(m) => [0, 11, 22, 33, 44, 55],
        ]
    });
}

#[test]
fn derivatives() {
    check(|| {
        let [x, y, one, zero] = [2.0, 3.0, 1.0, 0.0].map(Array::scalar);
        let f = |(x, y): (Array, Array)| vec![x * x * y, x + y];
        let (primals, tangents) = jvp(f, (x, y), (one, zero));
        let (_, (dx, dy)) = vjp(f, (x, y), vec![one, 10.0 * one]);
        let cube = |x: Array| x * x * x;
        let (value, slope) = value_and_grad(cube)(x.cast(DType::F32));
        assert_eq!([value.dtype(), slope.dtype()], [DType::F32; 2]);
        let squares = shard_map(&[["x"].into()], &[[].into()], |part: Array| {
            (part * part).sum().psum(["x"])
        });
        let v = Array::constant(&[1.0, 2.0]);
        cases![
            primals[0] => [12],
            tangents[0] => [12],
            tangents[1] => [1],
            dx => [22],
            dy => [14],
            value => [8],
            slope => [12],
            grad(grad(grad(cube)))(x) => [6],
            vmap(grad(cube))(v) => [3, 12],
            grad(|v| vmap(cube)(v).sum())(v) => [3, 12],
            jvp(grad(cube), x, one).1 => [12],
            grad(squares)(v) => [2, 4],
            grad(|x: Array| x * stop_gradient((x, y)).0)(x) => [2],
            grad(|x: Array| repeat(3, x, |p| p * x))(x) => [32],
        ]
    });
}

#[test]
fn a_gradient_has_the_structure_of_the_argument_and_passes_through_jit() {
    #[derive(Tree)]
    struct Line<T = Array> {
        slope: T,
        offset: Option<T>,
    }
    let compiler = one_device();
    let at_three = compiler.jit(|line: Line| 3.0 * line.slope + line.offset.unwrap());
    let gradient = compiler.jit(grad(move |line| at_three.inline(line).pow(2.0)));
    let Line { slope, offset } = gradient
        .call(Line {
            slope: 2.0,
            offset: Some(1.0),
        })
        .unwrap();
    assert_eq!([values(&slope), values(&offset.unwrap())], [[42.0], [14.0]]);
}
