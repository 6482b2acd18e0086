//! Complex maths functions, judged part by part by the C library's, and complex data on the command
//! line.

use irc::num_complex::{Complex64, c64};
use irc_ir::{ArrayType, DType, HostArray, Scalar};
use itertools::{Itertools, iproduct, izip};

use crate::support::Sandbox;
use crate::support::arrays::{from_npy, random, to_npy};

// SAFETY: these are C99's functions of a `double complex`, which is passed as two `double`s are.
// Each is defined for every argument.
unsafe extern "C" {
    safe fn csqrt(z: Complex64) -> Complex64;
    safe fn cexp(z: Complex64) -> Complex64;
    safe fn clog(z: Complex64) -> Complex64;
    safe fn csin(z: Complex64) -> Complex64;
    safe fn ccos(z: Complex64) -> Complex64;
    safe fn ctan(z: Complex64) -> Complex64;
    safe fn csinh(z: Complex64) -> Complex64;
    safe fn ccosh(z: Complex64) -> Complex64;
    safe fn ctanh(z: Complex64) -> Complex64;
    safe fn casin(z: Complex64) -> Complex64;
    safe fn cacos(z: Complex64) -> Complex64;
    safe fn catan(z: Complex64) -> Complex64;
    safe fn casinh(z: Complex64) -> Complex64;
    safe fn cacosh(z: Complex64) -> Complex64;
    safe fn catanh(z: Complex64) -> Complex64;
}

const FUNCTIONS: [(&str, extern "C" fn(Complex64) -> Complex64); 15] = [
    ("stablehlo.sqrt", csqrt),
    ("stablehlo.exponential", cexp),
    ("stablehlo.log", clog),
    ("stablehlo.sine", csin),
    ("stablehlo.cosine", ccos),
    ("stablehlo.tan", ctan),
    ("chlo.sinh", csinh),
    ("chlo.cosh", ccosh),
    ("stablehlo.tanh", ctanh),
    ("chlo.asin", casin),
    ("chlo.acos", cacos),
    ("chlo.atan", catan),
    ("chlo.asinh", casinh),
    ("chlo.acosh", cacosh),
    ("chlo.atanh", catanh),
];

const COMMANDS: [&str; 2] = ["irc run --target cpu", "$SIM irc run --target cuda"];
const INF: f64 = f64::INFINITY;

/// The least positive, the least normal and the greatest number of a dtype, and its epsilon.
fn limits(dtype: DType) -> [f64; 4] {
    match dtype.real() {
        DType::F32 => [f32::from_bits(1), f32::MIN_POSITIVE, f32::MAX, f32::EPSILON].map(f64::from),
        _ => [f64::from_bits(1), f64::MIN_POSITIVE, f64::MAX, f64::EPSILON],
    }
}

fn vector(dtype: DType, values: &[Complex64]) -> HostArray {
    let elements = values.iter().map(|&z| Scalar::from_c128(dtype, z));
    HostArray::from_elements(ArrayType::new(dtype, &[values.len() as i64]), elements)
}

fn numbers(array: &HostArray) -> Vec<Complex64> {
    array.elements().map(Scalar::to_c128).collect()
}

/// The results of each of these StableHLO ops, which give the type of their arguments.
fn run(command: &str, ops: &[&str], args: &[HostArray]) -> Vec<Vec<Complex64>> {
    let ty = args[0].ty();
    let tensor = format!("tensor<{}xcomplex<{}>>", ty.len(), ty.dtype.real());
    let tensors = |count| vec![tensor.as_str(); count].join(", ");
    let names = |prefix, count| (0..count).map(|k| format!("%{prefix}{k}")).join(", ");
    let params = (0..args.len())
        .map(|k| format!("%x{k}: {tensor}"))
        .join(", ");
    let (operands, takes) = (names("x", args.len()), tensors(args.len()));
    let line = |(k, op)| format!("%y{k} = \"{op}\"({operands}) : ({takes}) -> {tensor}");
    let body = ops.iter().enumerate().map(line).join("\n");
    let (results, gives) = (names("y", ops.len()), tensors(ops.len()));
    let program = format!(
        "func.func @main({params}) -> ({gives}) {{\n{body}\nreturn {results} : {gives}\n}}"
    );

    let sandbox = Sandbox::new();
    sandbox.write("p.mlir", program);
    let mut flags = String::new();
    for (k, arg) in args.iter().enumerate() {
        sandbox.write(&format!("{k}.npy"), to_npy(arg));
        flags += &format!(" -i arg{k}={k}.npy");
    }
    sandbox.ok(&format!("{command} p.mlir{flags} -o out"));
    let result = |k| numbers(&from_npy(ty, &sandbox.read(&format!("out/result{k}.npy"))));
    (0..ops.len()).map(result).collect()
}

/// Whether each part is within a few roundings, with the right sign even if it is zero. A part that
/// is far below the other need not be accurate for its own size.
fn is_close(dtype: DType, got: Complex64, want: Complex64) -> bool {
    let [_, least_normal, _, epsilon] = limits(dtype);
    let want = Scalar::from_c128(dtype, want).to_c128();
    let larger = want.re.abs().max(want.im.abs());
    let negligible = least_normal
        + if larger < INF {
            larger * epsilon.powi(2)
        } else {
            0.0
        };
    let part_is_close = |got: f64, want: f64| {
        let allowed = 8.0 * epsilon * want.abs() + negligible;
        let is_near = got == want || want.is_finite() && (got - want).abs() <= allowed;
        let has_sign = got.is_sign_negative() == want.is_sign_negative();
        is_near && has_sign || got.is_nan() && want.is_nan()
    };
    part_is_close(got.re, want.re) && part_is_close(got.im, want.im)
}

/// Both sides of both axes, the unit circle, and the ends of the range.
fn hard_points(dtype: DType) -> HostArray {
    let [least, least_normal, greatest, _] = limits(dtype);
    let small = [
        0.0,
        5.0 * least,
        least_normal,
        least_normal.sqrt() / 9.0,
        1e-5,
    ];
    let moderate = [
        0.3,
        0.6,
        0.8,
        1.0,
        1.0001,
        std::f64::consts::FRAC_PI_2,
        3.0,
        25.0,
    ];
    let large = [
        greatest.ln() + 0.3,
        9.0 * greatest.sqrt(),
        0.6 * greatest,
        INF,
    ];
    let sizes = [&small[..], &moderate, &large].concat();
    let parts = sizes.iter().flat_map(|&size| [size, -size]);
    let points = iproduct!(parts.clone(), parts).map(|(re, im)| c64(re, im));
    vector(dtype, &points.collect_vec())
}

#[test]
fn functions_agree_with_the_c_library() {
    let ops = FUNCTIONS.map(|(op, _)| op);
    let mut faults = Vec::new();
    for (command, dtype) in iproduct!(COMMANDS, [DType::C64, DType::C128]) {
        let points = hard_points(dtype);
        let results = run(command, &ops, std::slice::from_ref(&points));
        for ((op, reference), got) in izip!(FUNCTIONS, results) {
            // Where a function is periodic in a part, C picks some results for an infinite one.
            let is_periodic = |z: &Complex64| match op.split_once('.').unwrap().1 {
                "sine" | "cosine" | "tan" => z.re.is_infinite(),
                "exponential" | "sinh" | "cosh" | "tanh" => z.im.is_infinite(),
                _ => false,
            };
            let cases = izip!(numbers(&points), got).filter(|(z, _)| !is_periodic(z));
            let wrong = cases.filter(|&(z, got)| !is_close(dtype, got, reference(z)));
            let describe = |(z, got): (Complex64, Complex64)| {
                let want = reference(z);
                format!("{command}: {dtype} {op} of {z:?} is {got:?}, not {want:?}")
            };
            faults.extend(wrong.take(4).map(describe));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// Each case is the arguments of `op`, and then its result.
#[track_caller]
fn check<const N: usize>(dtype: DType, op: &str, cases: &[[(f64, f64); N]]) {
    let column = |k: usize| {
        cases
            .iter()
            .map(|case| c64(case[k].0, case[k].1))
            .collect_vec()
    };
    let args = (0..N - 1).map(|k| vector(dtype, &column(k))).collect_vec();
    for command in COMMANDS {
        let got = run(command, &[op], &args).remove(0);
        for (case, got, want) in izip!(cases, got, column(N - 1)) {
            assert!(
                is_close(dtype, got, want),
                "{command}: {op} {case:?}: {got:?}"
            );
        }
    }
}

#[test]
fn a_quotient_overflows_only_if_it_must() {
    for dtype in [DType::C64, DType::C128] {
        let [least, _, greatest, _] = limits(dtype);
        let cases = [
            [(1.0, 2.0), (3.0, -4.0), (-0.2, 0.4)],
            [(greatest, greatest), (greatest, -greatest), (0.0, 1.0)],
            [(greatest, greatest), (2.0, 2.0), (greatest / 2.0, 0.0)],
            [
                (least, 2.0 * least),
                (3.0 * least, -4.0 * least),
                (-0.2, 0.4),
            ],
            [(1.0, -1.0), (0.0, 0.0), (INF, -INF)],
            [(1.0, 2.0), (INF, INF), (0.0, 0.0)],
        ];
        check(dtype, "stablehlo.divide", &cases);
    }
}

#[test]
fn functions_that_c_lacks_keep_their_digits() {
    let dtype = DType::C128;
    let half = std::f64::consts::FRAC_1_SQRT_2;
    let expm1 = [
        [(1e-20, 1e-9), (1e-20 - 5e-19, 1e-9)],
        [(800.0, -0.0), (INF, -0.0)],
    ];
    check(dtype, "stablehlo.exponential_minus_one", &expm1);
    let log1p = [
        [(1e-20, 1e-9), (1e-20 + 5e-19, 1e-9)],
        [(-2.0, -0.0), (0.0, -std::f64::consts::PI)],
        [(-1.0, 0.0), (-INF, 0.0)],
    ];
    check(dtype, "stablehlo.log_plus_one", &log1p);
    let sign = [
        [(-3e-323, 3e-323), (-half, half)],
        [(1.2e308, 1.6e308), (0.6, 0.8)],
        [(-INF, 1.0), (-1.0, 0.0)],
        [(0.0, -0.0), (0.0, -0.0)],
    ];
    check(dtype, "stablehlo.sign", &sign);
    let rsqrt = [
        [(-4.0, 0.0), (0.0, -0.5)],
        [(3e300, 4e300), (4e-151, -2e-151)],
    ];
    check(dtype, "stablehlo.rsqrt", &rsqrt);
    check(
        dtype,
        "stablehlo.cbrt",
        &[[(2e300, -11e300), (2e100, -1e100)]],
    );
    let power = [
        [(3.0, 4.0), (0.5, 0.0), (2.0, 1.0)],
        [(0.0, 0.0), (0.0, 0.0), (1.0, 0.0)],
        [(0.0, 0.0), (2.0, 1.0), (0.0, 0.0)],
        [(INF, 0.0), (0.5, 0.0), (INF, 0.0)],
    ];
    check(dtype, "stablehlo.power", &power);
}

const SCALING: &str = r#"{"version": 1, "mesh": {"axes": ["x"], "shape": [2]},
    "inputs": [{"name": "u", "dtype": "c128", "shape": [5, 3], "sharding": [null, "x"]},
               {"name": "by", "dtype": "c128", "shape": []}],
    "nodes": [{"name": "v", "op": "mul", "args": ["u", "by"]},
              {"name": "total", "op": "sum", "args": ["v"]}],
    "outputs": ["v", "total"]}"#;

#[test]
fn the_command_line_reads_and_shows_complex_numbers() {
    let sandbox = Sandbox::new();
    sandbox.write("p.json", SCALING);
    sandbox.ok("irc compile p.json --target cpu -o p.ircx");
    let report = sandbox.ok("irc-run p.ircx -i u=2j -i by=3-4j");
    for line in [
        "v: c128[5, 3] in magnitude = 10.0",
        "total: c128[] = 120.0+90.0j",
    ] {
        assert!(report.contains(line), "{report}");
    }
    let plan = sandbox.ok("irc explain p.json");
    assert!(plan.contains("u: c128[5, 3] split"), "{plan}");
}

#[test]
fn a_real_or_narrower_file_fills_a_complex_input() {
    let sandbox = Sandbox::new();
    sandbox.write("p.json", SCALING);
    for dtype in [DType::F32, DType::C64] {
        let given = random(&ArrayType::new(dtype, &[5, 3]), 1);
        sandbox.write("u.npy", to_npy(&given));
        sandbox.ok("irc run p.json -i u=u.npy -i by=1 -o out");
        let ty = given.ty().with_dtype(DType::C128);
        let got = from_npy(&ty, &sandbox.read("out/v.npy"));
        assert_eq!(numbers(&got), numbers(&given));
    }
}
