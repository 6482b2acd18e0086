//! Every scalar op on every dtype, at the edges of its range.

use irc_ir::ScalarOp::{self, *};
use irc_ir::schedule::{Layout, Walk};
use irc_ir::{DType, IndexBox, IndexMap, Scalar};
use itertools::{Itertools, izip};

use super::{Case, CpuOptions, Memory, is_same, load, machines};

#[rustfmt::skip]
const OPS: [ScalarOp; 43] = [
    Neg, Abs, Sign, Sqrt, Rsqrt, Cbrt, Exp, Expm1, Log, Log1p, Sin, Cos, Tan, Tanh, Erf, Floor,
    Ceil, Round, IsFinite, Not, Popcount, Clz, Add, Sub, Mul, Div, Rem, Pow, Min, Max, Atan2, And,
    Or, Xor, Shl, Shr, Eq, Ne, Lt, Le, Gt, Ge, Fma,
];

fn edges(dtype: DType) -> Vec<Scalar> {
    if !dtype.is_float() {
        let (least, greatest) = dtype.integer_range();
        let values = [
            0,
            1,
            -1,
            2,
            3,
            -7,
            7,
            8,
            31,
            32,
            63,
            64,
            100,
            least,
            least + 1,
            greatest,
        ];
        return values.map(|value| Scalar::from_int(dtype, value)).to_vec();
    }
    let sizes = [
        0.0,
        0.3,
        0.5,
        1.0,
        2.5,
        255.5,
        65504.0,
        2f64.powi(31),
        2f64.powi(63),
        6e-8,
        1e-40,
        1e-310,
        f64::INFINITY,
    ];
    let values = sizes
        .into_iter()
        .flat_map(|size| [size, -size])
        .chain([f64::NAN]);
    values.map(|value| Scalar::from_f64(dtype, value)).collect()
}

/// One store for each op that takes `dtype`, of the loads `x`, `y` and `x` again.
fn all_ops(dtype: DType, shape: &[i64]) -> (Case, Vec<ScalarOp>) {
    let ops = OPS.into_iter().chain(
        DType::REAL
            .into_iter()
            .flat_map(|to| [Cast(to), Bitcast(to)]),
    );
    let ops = ops
        .filter(|op| op.result_dtype(&vec![dtype; op.arity()]).is_ok())
        .collect_vec();
    let mut case = Case::new(shape, Walk::Parallel);
    let (x, y) = (case.load(dtype), case.load(dtype));
    for op in &ops {
        let value = case.apply(*op, &[x, y, x][..op.arity()]);
        case.store(value, IndexMap::identity(shape.len()));
    }
    (case, ops)
}

fn operands(case: &Case, pairs: &[(Scalar, Scalar)]) -> Memory {
    let zeros = |layout: &Layout| vec![Scalar::zero(layout.dtype); layout.len as usize];
    Memory {
        loaded: <[_; 2]>::from(pairs.iter().copied().unzip()).into(),
        stored: case.kernel.operands.stored.iter().map(zeros).collect(),
    }
}

/// Gives `check` each pair, and what `op` makes of it. An op of one argument takes the first.
fn check_on_each_machine(
    op: ScalarOp,
    pairs: &[(Scalar, Scalar)],
    check: impl Fn(Scalar, Scalar, Scalar),
) {
    let dtype = pairs[0].0.dtype();
    let mut case = Case::new(&[pairs.len() as i64], Walk::Parallel);
    let args = [case.load(dtype), case.load(dtype)];
    let value = case.apply(op, &args[..op.arity()]);
    case.store(value, IndexMap::identity(1));
    for options in machines() {
        let code = load(std::slice::from_ref(&case), &options);
        let mut memory = operands(&case, pairs);
        case.run(&code, 0, &case.kernel.bounds(), &mut memory, true);
        for (&(x, y), &got) in izip!(pairs, &memory.stored[0]) {
            check(x, y, got);
        }
    }
}

#[test]
fn each_op_gives_what_the_interpreter_gives() {
    const POINTS: usize = 250;
    let (cases, ops): (Vec<_>, Vec<_>) = DType::REAL
        .into_iter()
        .map(|dtype| all_ops(dtype, &[POINTS as i64]))
        .unzip();
    for options in machines() {
        let code = load(&cases, &options);
        for (id, dtype, case, ops) in izip!(0.., DType::REAL, &cases, &ops) {
            for pairs in edges(dtype)
                .into_iter()
                .cartesian_product(edges(dtype))
                .collect_vec()
                .chunks(POINTS)
            {
                let mut memory = operands(case, pairs);
                case.run(
                    &code,
                    id,
                    &IndexBox::of_shape(&[pairs.len() as i64]),
                    &mut memory,
                    true,
                );
                for (op, results) in izip!(ops, &memory.stored) {
                    for (&(x, y), &got) in izip!(pairs, results) {
                        let want = op.eval(&[x, y, x][..op.arity()]);
                        let ulps = if dtype.is_float() && op.is_library_call() {
                            4 * u64::from(!dtype.is_half()) + 1
                        } else {
                            0
                        };
                        let is_close =
                            is_same(got, want) || got.bits().abs_diff(want.bits()) <= ulps;
                        assert!(
                            is_close,
                            "{op} {dtype} of {x}, {y} on {} is {got}, not {want}",
                            options.cpu
                        );
                    }
                }
            }
        }
    }
}

#[test]
fn a_remainder_is_exact_whatever_the_quotient() {
    const POINTS: usize = 4000;
    let rng = &mut fastrand::Rng::with_seed(0);
    for dtype in [DType::F32, DType::F64] {
        let mut any = || Scalar::from_bits(dtype, rng.u64(..) >> (64 - dtype.bits()));
        let pair = |k: usize| {
            let y = any();
            // Beside a multiple, the rounded quotient may be one too large.
            let times = Scalar::from_f64(dtype, 1.5f64.powi(k as i32 % 100).round());
            let near = Mul.eval(&[y, times]).bits() ^ (any().bits() & 1);
            let x = [any(), Scalar::from_bits(dtype, near)][k / 100 % 2];
            (x, y)
        };
        let pairs = (0..POINTS).map(pair).collect_vec();
        check_on_each_machine(Rem, &pairs, |x, y, got| {
            let want = Rem.eval(&[x, y]);
            assert!(is_same(got, want), "{x} rem {y} is {got}, not {want}");
        });
    }
}

/// Rounded from twice the precision of `f64`. The interpreter's own may be two units off.
fn exact_tanh(x: f64) -> f64 {
    // Each pair is a value and its rounding error.
    let add = |(a, a_rest): (f64, f64), (b, b_rest): (f64, f64)| {
        let sum = a + b;
        let from_b = sum - a;
        (sum, (a - (sum - from_b)) + (b - from_b) + a_rest + b_rest)
    };
    let divide = |(a, a_rest): (f64, f64), (b, b_rest): (f64, f64)| {
        let quotient = a / b;
        let remainder = (-quotient).mul_add(b, a) + a_rest - quotient * b_rest;
        (quotient, remainder / b)
    };
    let t = 2.0 * x.abs();
    let mut term: (f64, f64) = (1.0, 0.0);
    let mut exp_minus_one = (0.0, 0.0);
    for n in 1..150 {
        let product = term.0 * t;
        let rest = term.0.mul_add(t, -product) + term.1 * t;
        term = divide((product, rest), (n.into(), 0.0));
        exp_minus_one = add(exp_minus_one, term);
    }
    let (value, rest) = divide(exp_minus_one, add(exp_minus_one, (2.0, 0.0)));
    (value + rest).copysign(x)
}

#[test]
fn a_hyperbolic_tangent_is_within_three_units_in_the_last_place() {
    const POINTS: usize = 50_000;
    let rng = &mut fastrand::Rng::with_seed(0);
    for dtype in [DType::F32, DType::F64] {
        let pair = |k: usize| {
            let reach = [1e-6, 0.4, 2.0, 44.0][k % 4];
            let x = Scalar::from_f64(dtype, reach * (rng.f64() - 0.5));
            (x, x)
        };
        let pairs = (0..POINTS).map(pair).collect_vec();
        check_on_each_machine(Tanh, &pairs, |x, _, got| {
            let want = Scalar::from_f64(dtype, exact_tanh(x.to_f64()));
            let is_close = got.bits().abs_diff(want.bits()) <= 3 && got.to_f64().abs() <= 1.0;
            assert!(is_close, "tanh {x} is {got}, not {want}");
        });
    }
}

#[test]
fn a_common_power_is_within_three_units_in_the_last_place() {
    let rng = &mut fastrand::Rng::with_seed(0);
    for dtype in [DType::F32, DType::F64] {
        let any = || Scalar::from_bits(dtype, rng.u64(..) >> (64 - dtype.bits()));
        // Libraries differ on a signalling NaN to the power 0. The edges have a quiet one.
        let numbers = std::iter::repeat_with(any).filter(|x| !x.to_f64().is_nan());
        let bases = numbers.take(10_000).chain(edges(dtype));
        // A vector then has lanes for either way.
        let exponents = (-5..=8).map(|halves| Scalar::from_f64(dtype, f64::from(halves) / 2.0));
        let pairs = bases.cartesian_product(exponents).collect_vec();
        check_on_each_machine(Pow, &pairs, |x, y, got| {
            let want = Pow.eval(&[x, y]);
            let is_close = is_same(got, want) || got.bits().abs_diff(want.bits()) <= 3;
            assert!(is_close, "{x} to the power {y} is {got}, not {want}");
        });
    }
}

#[test]
fn a_maths_function_has_the_same_bits_in_a_scalar_and_in_a_vector() {
    const POINTS: i64 = 300;
    for dtype in [DType::F32, DType::F64] {
        let cases = [all_ops(dtype, &[POINTS]).0, all_ops(dtype, &[]).0];
        let code = load(&cases, &CpuOptions::host());
        let value = |x: f64| Scalar::from_f64(dtype, x);
        let pairs = (1..=POINTS)
            .map(|k| (value(k as f64 * 0.0173), value(1.7 - k as f64 * 0.011)))
            .collect_vec();
        let mut together = operands(&cases[0], &pairs);
        cases[0].run(&code, 0, &cases[0].kernel.bounds(), &mut together, true);
        for (point, &pair) in pairs.iter().enumerate().step_by(7) {
            let mut alone = operands(&cases[1], &[pair]);
            cases[1].run(&code, 1, &IndexBox::default(), &mut alone, true);
            assert!(
                izip!(&alone.stored, &together.stored)
                    .all(|(one, all)| is_same(one[0], all[point])),
                "{dtype} at {}",
                pair.0
            );
        }
    }
}
