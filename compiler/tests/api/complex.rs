//! Complex arrays: their data, their derivatives, and closures on them.

use irc::ndarray::Array2;
use irc::num_complex::{Complex32, Complex64, c32, c64};
use irc::prelude::*;

use crate::support::{cases, check, mistake, two_by_two};

const I: Complex64 = Complex64::I;

#[track_caller]
fn assert_near(got: &DeviceArray, want: &[Complex64], what: &str) {
    let got = got.to_vec::<Complex64>().unwrap();
    let is_near = |(a, b): (&Complex64, &Complex64)| (a - b).norm() <= 1e-13 * (1.0 + b.norm());
    let agree = got.len() == want.len() && got.iter().zip(want).all(is_near);
    assert!(agree, "{what}: {got:?}, not {want:?}");
}

#[test]
fn literals_and_parts() {
    check(|| {
        let z = Array::constant(&[c64(3.0, 4.0), c64(0.0, -2.0)]);
        let x = Array::constant(&[1.0, -2.0]);
        cases![
            z.abs() => [5, 2],
            (I * z + 1).real() => [-3, 3],
            (z.conj() / c64(0.0, 2.0)).imag() => [-1.5, 0],
            Array::complex(x, 7).imag() => [7, 7],
            x.angle() => [0, std::f64::consts::PI],
            Array::full(DType::C64, [1], c64(f64::INFINITY, 2.0)).imag() => [2],
        ]
    });
}

#[test]
fn nothing_becomes_complex_by_itself() {
    let error = mistake(|x| x * I);
    assert_eq!(error.message(), "mul: 0.0+1.0j does not fit f64");
    let error = mistake(|x| x.cast(DType::C128).floor());
    assert_eq!(error.message(), "floor: takes real floats, not c128");
}

#[test]
fn data_passes_between_calls_meshes_and_the_host() {
    let compiler = two_by_two();
    let field = Array2::from_shape_fn((5, 7), |(i, j)| c32(i as f32, j as f32));
    let turn = compiler.jit(|(z, by): (Array, Array)| z.roll(1, 0).roll(-1, 0) * by);
    let mut z = compiler.array(&field, ["x", "y"]).unwrap();
    for _ in 0..2 {
        z = turn.call((z, Complex32::I)).unwrap();
    }
    assert_eq!(z.dtype(), DType::C64);
    let line = compiler.with_mesh([("z", 4)]).unwrap();
    let moved = line.transfer(&z, ["_", "z"]).unwrap();
    assert_eq!(moved.to_ndarray::<Complex32>().unwrap(), -field.into_dyn());
}

type Holomorphic = (&'static str, fn(Array) -> Array, fn(Complex64) -> Complex64);

/// Each function, with its derivative.
const HOLOMORPHIC: [Holomorphic; 13] = [
    ("div", |z| I / z, |z| -I / (z * z)),
    ("sqrt", Array::sqrt, |z| 0.5 / z.sqrt()),
    ("rsqrt", Array::rsqrt, |z| -0.5 / (z * z.sqrt())),
    ("exp", Array::exp, Complex64::exp),
    ("expm1", Array::expm1, Complex64::exp),
    ("log", Array::log, |z| z.inv()),
    ("log1p", Array::log1p, |z| (z + 1.0).inv()),
    ("sin", Array::sin, Complex64::cos),
    ("cos", Array::cos, |z| -z.sin()),
    ("tan", Array::tan, |z| z.cos().powi(-2)),
    ("tanh", Array::tanh, |z| z.cosh().powi(-2)),
    ("cube", |z| z.pow(3), |z| 3.0 * z * z),
    ("pow", |z| z.pow(z), |z| z.powc(z) * (z.ln() + 1.0)),
];

/// On the axes, the diagonals and the unit circle a formula changes its branch.
#[test]
fn both_modes_multiply_by_the_derivative() {
    let compiler = two_by_two();
    let on_axes = [
        (1.0, 0.0),
        (-2.0, 0.0),
        (-2.0, -0.0),
        (0.0, 1.0),
        (-0.0, -3.0),
    ];
    let elsewhere = [(0.6, 0.8), (2.0, -2.0), (-0.3, 0.1)];
    let points = [&on_axes[..], &elsewhere].concat();
    let points: Vec<_> = points.into_iter().map(|(re, im)| c64(re, im)).collect();
    let seed = c64(2.0, -1.0);
    let slopes = compiler.jit(move |z: Array| {
        let seeds = Array::full(DType::C128, z.shape(), seed);
        HOLOMORPHIC.map(|(_, f, _)| [jvp(f, z, seeds).1, vjp(f, z, seeds).1])
    });
    let results = slopes.call(compiler.array(&points, ["x"]).unwrap());
    for ((name, _, slope), modes) in HOLOMORPHIC.iter().zip(results.unwrap()) {
        let want: Vec<_> = points.iter().map(|&z| slope(z) * seed).collect();
        modes.iter().for_each(|got| assert_near(got, &want, name));
    }
}

#[test]
fn the_gradient_of_a_real_loss_is_conjugated_as_in_jax() {
    let compiler = two_by_two();
    let z = [c64(3.0, 4.0), Complex64::ZERO, c64(0.0, -2e200)];
    let gradients = compiler.jit(|z: Array| {
        let of_lanes = vmap(grad(|z: Array| z.abs()))(z);
        (of_lanes, grad(|z: Array| z.prod().imag())(z.slice(s![..2])))
    });
    let (of_abs, of_prod) = gradients.call(compiler.array(&z, ["x"]).unwrap()).unwrap();
    assert_near(&of_abs, &[c64(0.6, -0.8), Complex64::ZERO, I], "abs");
    assert_near(&of_prod, &[Complex64::ZERO, -I * z[0]], "prod");
}

#[test]
fn closures_take_and_give_complex_blocks() {
    let product = |(by, z): (HostBlock, HostBlock)| {
        Ok(z.to_ndarray::<Complex64>()? * by.to_scalar::<Complex64>()?)
    };
    let scale = Callback::linear(product, product).per_block([0]);
    let square = Callback::pure(|z: HostBlock| Ok(z.to_ndarray::<Complex64>()?.mapv(|z| z * z)));
    let square = square.with_derivative(|z, _, dz| 2 * z * dz);
    let by = c64(1.0, 2.0);
    let compiler = two_by_two();
    let function = compiler.jit(move |z: Array| {
        let f = |z| square.call(scale.call((Array::scalar(by), z), z), z);
        vjp(f, z, Array::full(DType::C128, z.shape(), I))
    });
    let z = [c64(1.0, -1.0), c64(0.5, 3.0), I];
    let (value, pulled) = function.call(compiler.array(&z, ["x"]).unwrap()).unwrap();
    assert_near(&value, &z.map(|z| (by * z).powi(2)), "the value");
    assert_near(&pulled, &z.map(|z| 2.0 * by * by * z * I), "the cotangent");
}
