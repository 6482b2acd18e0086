//! FFTs that are too large for `programs/`, and those that are refused.

use irc_ir::{ArrayType, DType, HostArray, Scalar, interpret};
use irc_readers::program::Ast;
use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::arrays::{Match, compare, from_npy, random, to_npy};

/// One node on the input `x`, whose first dimension is split.
fn program(ty: &ArrayType, mut node: Value) -> String {
    node["name"] = "y".into();
    node["args"] = json!(["x"]);
    let input =
        json!({"name": "x", "dtype": ty.dtype.name(), "shape": ty.shape, "sharding": ["p"]});
    let program = json!({
        "version": 1,
        "mesh": {"axes": ["p"], "shape": [1]},
        "inputs": [input],
        "nodes": [node],
        "outputs": ["y"],
    });
    program.to_string()
}

/// Random values whose mean is near zero, so that no frequency dwarfs the others.
fn centred(ty: &ArrayType) -> HostArray {
    let parts = random(ty, 1).interleaved();
    let shifted = |x: Scalar| Scalar::from_f64(x.dtype(), x.to_f64() - 0.55);
    let parts = HostArray::from_elements(parts.ty().clone(), parts.elements().map(shifted));
    HostArray::from_bytes(ty.clone(), parts.bytes().to_vec())
}

/// The result must be the interpreter's, with the same bits on any mesh and threads.
#[track_caller]
fn check(dtype: DType, shape: &[i64], node: Value) {
    let ty = ArrayType::new(dtype, shape);
    let text = program(&ty, node);
    let ast = Ast::from_json("program.json", text.as_bytes()).unwrap();
    let x = centred(&ty);
    let sandbox = Sandbox::new();
    sandbox.write("program.json", &text);
    sandbox.write("x.npy", to_npy(&x));
    let want = interpret(&ast.desugar(None).unwrap().graph, &[x]).remove(0);
    let run = |options: &str| -> HostArray {
        sandbox.ok(&format!(
            "irc run program.json --target cpu -i x=x.npy -o out {options}"
        ));
        from_npy(want.ty(), &sandbox.read("out/y.npy"))
    };
    let alone = run("--threads 1");
    compare(&alone, &want, Match::Rounding).unwrap();
    for options in ["--threads 3", "--mesh p=3"] {
        compare(&run(options), &alone, Match::Bits).unwrap();
    }
}

#[test]
fn threads_share_out_blocks_and_strips() {
    check(DType::F32, &[36, 40, 50], json!({"op": "rfft"}));
    check(DType::C64, &[36, 40, 26], json!({"op": "irfft"}));
    check(DType::C128, &[96, 405], json!({"op": "ifft"}));
}

#[test]
fn a_long_complex_line_is_folded() {
    check(DType::C128, &[5 << 16], json!({"op": "ifft"}));
}

#[test]
fn a_long_real_line_is_folded() {
    check(DType::F64, &[1 << 18], json!({"op": "rfft"}));
}

#[test]
fn a_long_half_spectrum_is_folded() {
    check(DType::C128, &[(1 << 17) + 1], json!({"op": "irfft"}));
}

#[test]
fn mistakes_are_named() {
    let cases: [(DType, &[i64], Value, &str); 7] = [
        (DType::I32, &[4], json!({"op": "fft"}), "not i32"),
        (DType::F16, &[4], json!({"op": "rfft"}), "not f16"),
        (DType::C64, &[4], json!({"op": "rfft"}), "real floats"),
        (DType::C64, &[0], json!({"op": "fft"}), "has length 0"),
        (
            DType::C64,
            &[4],
            json!({"op": "irfft", "axes": []}),
            "needs an axis",
        ),
        (
            DType::C64,
            &[4],
            json!({"op": "fft", "axes": [0, -1]}),
            "twice",
        ),
        (
            DType::C64,
            &[4],
            json!({"op": "irfft", "length": 8}),
            "from 5 frequencies",
        ),
    ];
    let sandbox = Sandbox::new();
    for (dtype, shape, node, cause) in cases {
        sandbox.write("program.json", program(&ArrayType::new(dtype, shape), node));
        sandbox.refused("irc compile program.json --emit graph", &[cause]);
    }
}

#[test]
fn a_gpu_needs_cufft_and_finds_it_in_a_wheel() {
    let sandbox = Sandbox::new();
    let ty = ArrayType::new(DType::F32, &[6]);
    sandbox.write("program.json", program(&ty, json!({"op": "rfft"})));
    // So old a driver cannot take the toolkit that a developer may have.
    let bare = "VIRTUAL_ENV=venv CUDA_SIM_CUFFT=0 CUDA_SIM_DRIVER_VERSION=11040";
    let line =
        format!("{bare} CUDA_SIM_REPORT=report $SIM irc run program.json -i x=1 --target cuda");
    sandbox.refused(&line, &["needs cuFFT", "nvidia-cufft"]);

    let folder = "venv/lib/python3.12/site-packages/nvidia/cufft/lib";
    let link = format!("ln -s ${{LD_LIBRARY_PATH%%:*}}/libcuda.so {folder}/libcufft.so.10");
    sandbox.ok(&format!("mkdir -p {folder}; $SIM bash -c '{link}'"));
    sandbox.ok(&line);
    sandbox.prints("cat report", r#""dtype":"f32","length":6,"batches":1"#);
}
