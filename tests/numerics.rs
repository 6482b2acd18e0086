//! The promises of `docs/numerics.md`, on values that show a single wrong rounding.

use irc_ir::{ArrayType, DType, HostArray, Scalar};
use itertools::Itertools;

use crate::support::Sandbox;
use crate::support::arrays::{from_npy, to_npy};

/// A program on a mesh with the axis `x`, with its inputs.
struct Formula(Sandbox);

impl Formula {
    /// Each input is a name, a shape and its elements. Its last dimension is split. The output is
    /// `v`.
    fn new(inputs: &[(&str, &[i64], Vec<Scalar>)], nodes: &str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.ok("mkdir in");
        let declare = |(name, shape, elements): &(&str, &[i64], Vec<Scalar>)| {
            let dtype = elements[0].dtype();
            let array = HostArray::from_elements(ArrayType::new(dtype, shape), elements.clone());
            sandbox.write(&format!("in/{name}.npy"), to_npy(&array));
            let whole = "null, ".repeat(shape.len() - 1);
            format!(
                r#"{{"name": "{name}", "dtype": "{dtype}", "shape": {shape:?},
                     "sharding": [{whole}"x"]}}"#
            )
        };
        let declared = inputs.iter().map(declare).join(", ");
        let program = format!(
            r#"{{"version": 1, "mesh": {{"axes": ["x"], "shape": [1]}},
                 "inputs": [{declared}], "nodes": [{nodes}], "outputs": ["v"]}}"#
        );
        sandbox.write("p.json", program);
        let flag = |(name, ..): &(&str, _, _)| format!("-i {name}=in/{name}.npy");
        sandbox.write("flags", inputs.iter().map(flag).join(" "));
        Self(sandbox)
    }

    /// Checks the bits of the vector that a `run` command gives.
    #[track_caller]
    fn gives_by(&self, command: &str, want: &[Scalar]) {
        self.0
            .ok(&format!("rm -rf out; {command} $(cat flags) -o out"));
        let ty = ArrayType::new(want[0].dtype(), &[want.len() as i64]);
        let got = from_npy(&ty, &self.0.read("out/v.npy"));
        assert_eq!(got.elements().collect_vec(), want, "$ {command}");
    }

    #[track_caller]
    fn gives(&self, want: &[Scalar]) {
        self.gives_by("irc run p.json --target cpu", want);
        self.gives_by("irc run p.json --target cpu --mesh x=2", want);
        self.gives_by("$SIM irc run p.json --target cuda", want);
    }
}

fn floats(dtype: DType, values: &[f64]) -> Vec<Scalar> {
    values.iter().map(|&x| Scalar::from_f64(dtype, x)).collect()
}

fn f32s(values: &[f64]) -> Vec<Scalar> {
    floats(DType::F32, values)
}

#[test]
fn a_sum_is_not_distributed_over_a_difference() {
    for large in [2f64.powi(24), 2f64.powi(127)] {
        let inputs: [(_, &[i64], _); 4] = [
            ("p", &[2, 1], f32s(&[1.0; 2])),
            ("q", &[3], f32s(&[large, 1.0, large])),
            ("r", &[2, 1], f32s(&[1.0; 2])),
            ("s", &[3], f32s(&[large, 0.0, large])),
        ];
        let nodes = r#"{"name": "pq", "op": "mul", "args": ["p", "q"]},
            {"name": "rs", "op": "mul", "args": ["r", "s"]},
            {"name": "d", "op": "sub", "args": ["pq", "rs"]},
            {"name": "v", "op": "sum", "args": ["d"], "axes": [1]}"#;
        Formula::new(&inputs, nodes).gives(&f32s(&[1.0; 2]));
    }
}

/// Its square is 1 + 2⁻¹¹ + 2⁻²⁴, which `f32` rounds to [`SQUARE`].
const ROOT: f64 = 1.0 + 1.0 / 4096.0;
const SQUARE: f64 = 1.0 + 1.0 / 2048.0;
const ERROR: f64 = 1.0 / (1 << 24) as f64;

/// `nodes` may use `a`, which is [`ROOT`], its square `p`, and `c`, which is [`SQUARE`].
fn with_square(nodes: &str) -> Formula {
    let inputs: [(_, &[i64], _); 2] = [
        ("a", &[2], f32s(&[ROOT; 2])),
        ("c", &[2], f32s(&[SQUARE; 2])),
    ];
    let square = r#"{"name": "p", "op": "mul", "args": ["a", "a"]}"#;
    Formula::new(&inputs, &format!("{square}, {nodes}"))
}

const RESIDUAL: &str = r#"{"name": "v", "op": "sub", "args": ["p", "c"]}"#;

#[test]
fn a_product_with_one_use_is_fused() {
    with_square(RESIDUAL).gives(&f32s(&[ERROR; 2]));
}

#[test]
fn a_product_with_several_uses_has_one_value() {
    let second_uses = [
        r#"{"name": "e", "op": "sub", "args": ["c", "p"]}"#,
        r#"{"name": "n", "op": "neg", "args": ["p"]},
           {"name": "e", "op": "add", "args": ["n", "c"]}"#,
        r#"{"name": "q", "op": "pow", "args": ["a", 2]},
           {"name": "e", "op": "sub", "args": ["c", "q"]}"#,
        r#"{"name": "q", "op": "roll", "args": ["p"], "shift": 1, "axis": 0},
           {"name": "e", "op": "sub", "args": ["c", "q"]}"#,
    ];
    for second in second_uses {
        let nodes = format!(
            r#"{second}, {{"name": "d", "op": "sub", "args": ["p", "c"]}},
               {{"name": "v", "op": "sub", "args": ["d", "e"]}}"#
        );
        with_square(&nodes).gives(&f32s(&[0.0; 2]));
    }
}

#[test]
fn a_product_has_one_value_when_a_use_leaves_its_loop() {
    let nodes = r#"{"name": "v", "op": "repeat", "args": ["c"], "count": 3,
        "body": {"params": ["step", "u"], "results": ["next"], "nodes": [
            {"name": "q", "op": "mul", "args": ["a", "a"]},
            {"name": "fixed", "op": "sub", "args": ["q", "c"]},
            {"name": "varying", "op": "sub", "args": ["q", "u"]},
            {"name": "both", "op": "add", "args": ["fixed", "varying"]},
            {"name": "next", "op": "add", "args": ["u", "both"]}]}}"#;
    with_square(nodes).gives(&f32s(&[SQUARE; 2]));
}

/// The loop computes only the element that it gathers.
#[test]
fn a_product_has_one_value_when_it_is_sampled_through_a_view() {
    let nodes = r#"{"name": "none", "op": "slice", "args": ["a"], "start": [0], "stop": [1]},
        {"name": ["w", "v"], "op": "repeat", "args": ["a", "none"], "count": 3,
         "body": {"params": ["step", "u", "last"], "results": ["next", "seen"], "nodes": [
            {"name": "q", "op": "mul", "args": ["u", "u"]},
            {"name": "left", "op": "roll", "args": ["q"], "shift": 1, "axis": 0},
            {"name": "d", "op": "sub", "args": ["left", "q"]},
            {"name": "seen", "op": "dynamic_slice", "args": ["d", "step"], "sizes": [1]},
            {"name": "next", "op": "neg", "args": ["u"]}]}}"#;
    Formula::new(&[("a", &[64], f32s(&[ROOT; 64]))], nodes).gives(&f32s(&[0.0]));
}

/// Functions of an iota are made again in the body that uses them.
#[test]
fn a_product_has_one_value_when_it_is_copied_into_a_loop() {
    let squares = [
        r#"{"name": "q", "op": "mul", "args": ["x", "x"]}"#,
        r#"{"name": "q", "op": "pow", "args": ["x", 2]}"#,
        r#"{"name": "minus", "op": "neg", "args": ["x"]},
           {"name": "n", "op": "mul", "args": ["x", "minus"]},
           {"name": "q", "op": "neg", "args": ["n"]}"#,
    ];
    for square in squares {
        let nodes = format!(
            r#"{{"name": "i", "op": "iota", "dtype": "f32", "shape": [2]}},
               {{"name": "zeros", "op": "min", "args": ["i", 0]}},
               {{"name": "x", "op": "add", "args": ["zeros", {ROOT}]}}, {square},
               {{"name": "outside", "op": "sub", "args": ["q", "c"]}},
               {{"name": "v", "op": "repeat", "args": ["outside"], "count": 3, "body": {{
                   "params": ["step", "u"], "results": ["next"], "nodes": [
                       {{"name": "inside", "op": "sub", "args": ["q", "c"]}},
                       {{"name": "next", "op": "add", "args": ["u", "inside"]}}]}}}}"#
        );
        with_square(&nodes).gives(&f32s(&[0.0; 2]));
    }
}

#[test]
fn a_fused_product_does_not_overflow() {
    let large = 2f64.powi(127);
    let inputs: [(_, &[i64], _); 2] = [
        ("a", &[2], f32s(&[large; 2])),
        ("c", &[2], f32s(&[1.5 * large, f64::INFINITY])),
    ];
    let nodes = format!(r#"{{"name": "p", "op": "mul", "args": ["a", 3]}}, {RESIDUAL}"#);
    Formula::new(&inputs, &nodes).gives(&f32s(&[1.5 * large, f64::NEG_INFINITY]));
}

#[test]
fn a_sum_of_negative_zeros_is_positive() {
    for n in [1, 3, 40] {
        let zeros = f32s(&vec![-0.0; 2 * n as usize]);
        let nodes = r#"{"name": "v", "op": "sum", "args": ["u"], "axes": [1]}"#;
        Formula::new(&[("u", &[2, n], zeros)], nodes).gives(&f32s(&[0.0; 2]));
    }
}

#[test]
fn a_running_sum_of_negative_zeros_is_positive() {
    let sum = r#"{"name": "v", "op": "cumsum", "args": ["u"], "axis": 0}"#;
    for n in [1, 3] {
        let zeros = f32s(&vec![-0.0; n]);
        Formula::new(&[("u", &[n as i64], zeros)], sum).gives(&f32s(&vec![0.0; n]));
    }
    let folded = r#"{"name": "u", "op": "constant", "dtype": "f32", "value": [-0.0, -0.0]}"#;
    with_square(&format!("{folded}, {sum}")).gives(&f32s(&[0.0; 2]));
}

#[test]
fn a_scatter_keeps_negative_zeros() {
    let zeros = f32s(&[-0.0; 4]);
    let places = [3i64, 0, 3, 9].map(Scalar::from).into();
    let inputs: [(_, &[i64], _); 2] = [("u", &[4], zeros.clone()), ("at", &[4], places)];
    let nodes = r#"{"name": "v", "op": "scatter_add", "args": ["u", "at", "u"], "axis": 0}"#;
    Formula::new(&inputs, nodes).gives(&zeros);
}

/// Checks casts of `inputs` to a half, in the interpreter and in generated code.
fn check_casts(to: DType, inputs: Vec<Scalar>, want: &[f64]) {
    let interpreted = inputs.iter().map(|x| x.cast(to).to_f64()).collect_vec();
    assert_eq!(interpreted, want);
    let nodes = format!(
        r#"{{"name": "h", "op": "cast", "args": ["u"], "dtype": "{to}"}},
           {{"name": "v", "op": "cast", "args": ["h"], "dtype": "f32"}}"#
    );
    Formula::new(&[("u", &[want.len() as i64], inputs)], &nodes).gives(&f32s(want));
}

#[test]
fn a_cast_from_f64_to_a_half_rounds_once() {
    let tiny = 2f64.powi(-40);
    for (to, step) in [(DType::F16, 2f64.powi(-10)), (DType::BF16, 2f64.powi(-7))] {
        let [low, high] = [1.0 + 0.5 * step, 1.0 + 1.5 * step];
        let inputs = [
            low,
            low + tiny,
            -low - tiny,
            high - tiny,
            high,
            1e300,
            -1e-300,
        ];
        let between = 1.0 + step;
        let want = [
            1.0,
            between,
            -between,
            between,
            between + step,
            f64::INFINITY,
            -0.0,
        ];
        check_casts(to, floats(DType::F64, &inputs), &want);
    }
}

#[test]
fn a_cast_from_an_integer_to_bf16_rounds_once() {
    use DType::{BF16, I32, I64, U32, U64};
    for (from, power) in [(I32, 30), (U32, 31), (I64, 40), (I64, 62), (U64, 63)] {
        let base = 1i128 << power;
        let step = base >> 7;
        let sign = if from.is_signed() { -1 } else { 1 };
        let tie = base + step / 2;
        let inputs = [tie, tie + 1, sign * (tie + 1), sign * (tie + step - 1), 3];
        let want = [
            base,
            base + step,
            sign * (base + step),
            sign * (base + step),
            3,
        ];
        let inputs = inputs.map(|x| Scalar::from_int(from, x));
        check_casts(BF16, inputs.into(), &want.map(|x| x as f64));
    }
}

#[test]
fn fma_off_rounds_every_product() {
    let formula = with_square(RESIDUAL);
    let [fused, rounded] = [ERROR, 0.0].map(|residual| f32s(&[residual; 2]));
    // The first fills the cache, which must not serve the second.
    formula.gives_by("irc run p.json --target cpu --fma on", &fused);
    formula.gives_by("irc run p.json --target cpu --fma off", &rounded);
    formula.gives_by("$SIM irc run p.json --target cuda --fma off", &rounded);

    let Formula(sandbox) = &formula;
    sandbox.ok("irc compile p.json --target cpu --fma off -o p.ircx");
    formula.gives_by("irc-run run p.ircx --fma off", &rounded);
    formula.gives_by("irc run p.ircx --target cpu --mesh x=2", &rounded);
    formula.gives_by("irc run p.ircx --target cpu --fma on", &fused);
    sandbox.refused("irc-run run p.ircx --fma on", &["other options"]);
}

#[test]
fn subnormals_are_flushed_only_on_request() {
    let least = f64::from(f32::MIN_POSITIVE);
    let inputs: [(_, &[i64], _); 2] = [
        ("a", &[3], f32s(&[least, least / 2.0, least])),
        ("b", &[3], f32s(&[0.25, 4.0, 3.0])),
    ];
    let formula = Formula::new(&inputs, r#"{"name": "v", "op": "mul", "args": ["a", "b"]}"#);
    let kept = f32s(&[least / 4.0, 2.0 * least, 3.0 * least]);
    let flushed = f32s(&[0.0, 0.0, 3.0 * least]);
    formula.gives(&kept);
    formula.gives_by("irc run p.json --target cpu --subnormals flush", &flushed);
    formula.gives_by(
        "$SIM irc run p.json --target cuda --subnormals flush",
        &flushed,
    );

    formula
        .0
        .ok("irc compile p.json --target cpu --subnormals flush -o p.ircx");
    formula.gives_by("irc-run run p.ircx", &flushed);
    formula.gives_by("irc run p.ircx --target cpu --mesh x=2", &flushed);
    formula.gives_by("irc run p.ircx --target cpu --subnormals keep", &kept);
}

#[test]
fn a_function_of_a_flushed_subnormal_is_that_of_zero() {
    for (dtype, subnormal) in [(DType::F32, 1e-40), (DType::F64, 1e-310)] {
        let inputs: [(_, &[i64], _); 1] = [("a", &[9], floats(dtype, &[subnormal; 9]))];
        for (op, args, want) in [
            ("log", r#""a""#, f64::NEG_INFINITY),
            ("sign", r#""a""#, 0.0),
            ("pow", r#""a", 0.25"#, 0.0),
            ("atan2", r#""a", "a""#, 0.0),
        ] {
            let node = format!(r#"{{"name": "v", "op": "{op}", "args": [{args}]}}"#);
            let command = "irc run p.json --target cpu --subnormals flush";
            Formula::new(&inputs, &node).gives_by(command, &floats(dtype, &[want; 9]));
        }
    }
}

#[test]
fn flushing_spares_a_division_by_the_largest_power_of_two() {
    let largest = 2f64.powi(127);
    let inputs: [(_, &[i64], _); 1] = [("a", &[1], f32s(&[1.5 * largest]))];
    let node = format!(r#"{{"name": "v", "op": "div", "args": ["a", {largest:e}]}}"#);
    let command = "irc run p.json --target cpu --subnormals flush";
    Formula::new(&inputs, &node).gives_by(command, &f32s(&[1.5]));
}

#[test]
fn flushing_spares_a_remainder_that_is_nearly_its_divisor() {
    let divisor = 1.1e-35f32;
    let dividends = (1..=16u8).map(|count| f32::from(count) * divisor);
    let normal = dividends.filter(|dividend| (dividend % divisor).is_normal());
    let dividends = normal.map(f64::from).collect_vec();
    let want = dividends.iter().map(|x| x % f64::from(divisor));
    let shape = [dividends.len() as i64];
    let inputs: [(_, &[i64], _); 2] = [
        ("a", &shape, f32s(&dividends)),
        ("b", &shape, f32s(&vec![divisor.into(); dividends.len()])),
    ];
    let formula = Formula::new(&inputs, r#"{"name": "v", "op": "rem", "args": ["a", "b"]}"#);
    let command = "irc run p.json --target cpu --subnormals flush";
    formula.gives_by(command, &f32s(&want.collect_vec()));
}

#[test]
fn flushing_spares_the_subnormals_of_f16() {
    let least = 2f64.powi(-24);
    let halves = |values: &[f64]| floats(DType::F16, values);
    let inputs: [(_, &[i64], _); 1] = [("a", &[3], halves(&[least, -600.0 * least, 1.5]))];
    let formula = Formula::new(&inputs, r#"{"name": "v", "op": "add", "args": ["a", "a"]}"#);
    let want = halves(&[2.0 * least, -1200.0 * least, 3.0]);
    for cpu in ["native", "x86-64"] {
        let command = format!("irc run p.json --target cpu --cpu {cpu} --subnormals flush");
        formula.gives_by(&command, &want);
    }
}

/// Checks that the gradient of 100 steps of a logistic map has the same bits for any checkpoints.
/// The map is chaotic, so one other rounding on the way back would change every digit.
///
/// `ending` makes the state `next` and `more` from the map's `product`, its rate `a`, and `sum`.
fn check_recomputation(ending: &str) {
    let spread = |first: f64| (0..64).map(|k| first + 1e-3 * f64::from(k)).collect_vec();
    let inputs: [(_, &[i64], _); 2] = [
        ("u", &[64], floats(DType::F64, &spread(0.3))),
        ("a", &[64], floats(DType::F64, &spread(3.8))),
    ];
    let nodes = r#"{"name": ["y", "z", "v"], "op": "vjp", "args": ["u", "a", "a"], "body": {
        "params": ["w"], "results": ["last", "total"], "nodes": [
            {"name": ["last", "total"], "op": "repeat", "args": ["w", "w"], "count": 100, "body": {
                "params": ["step", "x", "sum"], "results": ["next", "more"], "nodes": [
                    {"name": "rest", "op": "sub", "args": [1.0, "x"]},
                    {"name": "growth", "op": "mul", "args": ["x", "a"]},
                    {"name": "product", "op": "mul", "args": ["growth", "rest"]},
                    ENDING]}}]}}"#;
    let formula = Formula::new(&inputs, &nodes.replace("ENDING", ending));
    let run = "irc run p.json --target cpu";
    formula.0.ok(&format!("{run} $(cat flags) -o first"));
    let ty = ArrayType::new(DType::F64, &[64]);
    let first = from_npy(&ty, &formula.0.read("first/v.npy"));
    for options in ["4KiB", "30KiB", "30KiB --mesh x=4"] {
        let command = format!("{run} --checkpoint-memory {options}");
        formula.gives_by(&command, &first.elements().collect_vec());
    }
}

#[test]
fn a_gradient_recomputes_a_shared_product_as_it_was() {
    check_recomputation(
        r#"{"name": "next", "op": "add", "args": ["product", 0.001]},
           {"name": "more", "op": "add", "args": ["sum", "product"]}"#,
    );
}

#[test]
fn a_gradient_recomputes_an_invariant_product_as_it_was() {
    check_recomputation(
        r#"{"name": "source", "op": "mul", "args": ["a", 0.003]},
           {"name": "next", "op": "add", "args": ["product", "source"]},
           {"name": "more", "op": "add", "args": ["sum", "x"]}"#,
    );
}

/// Each scatter is a sum of its own, in any order, and leaves alone what it does not reach.
#[test]
fn scatters_that_share_a_pass_do_not_mix_their_terms() {
    let count = 1 << 15;
    let inputs: [(_, &[i64], _); 3] = [
        ("grid", &[2], f32s(&[0.0, -0.0])),
        ("large", &[count], f32s(&[2f64.powi(30); 1 << 15])),
        ("small", &[count], f32s(&[1.0; 1 << 15])),
    ];
    let nodes = r#"
        {"name": "cell", "op": "constant", "dtype": "i32", "value": 0, "shape": [32768]},
        {"name": "minus", "op": "neg", "args": ["large"]},
        {"name": "up", "op": "scatter_add", "args": ["grid", "cell", "large"], "axis": 0},
        {"name": "down", "op": "scatter_add", "args": ["up", "cell", "minus"], "axis": 0},
        {"name": "v", "op": "scatter_add", "args": ["down", "cell", "small"], "axis": 0}"#;
    let formula = Formula::new(&inputs, nodes);
    let want = f32s(&[count as f64, -0.0]);
    formula.gives_by("irc run p.json --target cpu", &want);
    formula.gives_by("irc run p.json --target cpu --mesh x=2", &want);
}
