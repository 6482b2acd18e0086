//! Kernels that take several steps of a loop at once.

use itertools::{Itertools, iproduct};
use serde_json::{Value, json};

use super::kernels::assemble;
use super::{assert_same_files, launches, total, write_program};
use crate::support::Sandbox;

/// Seven steps that read all that a pipeline may: a diagonal neighbour across the seams, a wall,
/// the step before, the step number, the index, a number, a row, a fixed field and a mask.
fn write_everything(sandbox: &Sandbox, dtype: &str, shape: &[i64]) {
    let ndim = shape.len();
    let random = |name, seed, shape: &[i64]| {
        json!({"name": name, "op": "random", "distribution": "uniform", "seed": seed,
            "dtype": dtype, "shape": shape})
    };
    let roll = |name, of, shift: &[i64]| {
        json!({"name": name, "op": "roll", "args": [of], "shift": shift[3 - ndim..],
            "axis": (0..ndim).collect_vec()})
    };
    let op = |name, op, args: Value| json!({"name": name, "op": op, "args": args});
    let step = json!([
        roll("diagonal", "u", &[1, -1, 2]),
        roll("was_rising", "rising", &[0, 1, -1]),
        {"name": "padded", "op": "pad", "args": ["u"], "widths": vec![[0, 1]; ndim], "value": 3},
        {"name": "walled", "op": "slice", "args": ["padded"], "start": vec![1; ndim],
            "stop": vec![Value::Null; ndim]},
        {"name": "index", "op": "iota", "dtype": "i64", "shape": shape, "axis": 0},
        op("is_due", "eq", json!(["index", "step"])),
        op("near", "select", json!(["was_rising", "diagonal", "walled"])),
        op("change", "sub", json!(["near", "before"])),
        op("scaled", "mul", json!(["change", "field"])),
        op("kick", "select", json!(["is_due", "row", "number"])),
        op("next", "add", json!(["scaled", "kick"])),
        op("is_rising", "gt", json!(["next", "u"])),
    ]);
    let nodes = json!([
        random("first", 1, shape),
        random("field", 2, shape),
        random("row", 3, &shape[ndim - 1..]),
        random("number", 4, &[]),
        op("mask", "gt", json!(["first", "field"])),
        {"name": ["last_but_one", "last", "rose"], "op": "repeat", "count": 7,
            "args": ["field", "first", "mask"],
            "body": {"params": ["step", "before", "u", "rising"], "nodes": step,
                "results": ["u", "next", "is_rising"]}},
    ]);
    let outputs = ["last_but_one", "last", "rose"];
    let program = json!({"version": 1, "inputs": [], "nodes": nodes, "outputs": outputs});
    sandbox.write("program.json", program.to_string());
}

#[test]
fn any_depth_gives_the_bits_of_the_cpu() {
    // Smaller than a halo, odd, and of several tiles along each dimension.
    let cases: [(&str, &[i64]); 6] = [
        ("f64", &[3, 5]),
        ("f32", &[150, 260]),
        ("f16", &[9, 131]),
        ("f32", &[4, 3, 6]),
        ("f64", &[5, 33, 67]),
        ("f32", &[70, 31, 12]),
    ];
    for (dtype, shape) in cases {
        let sandbox = Sandbox::new();
        write_everything(&sandbox, dtype, shape);
        sandbox.ok("irc run program.json --target cpu -o cpu");
        for depth in [2, 3] {
            let options = format!("program.json --target cuda --time-tile {depth}");
            let schedule = sandbox.ok(&format!("irc compile {options} --emit schedule"));
            assert!(
                schedule.contains("pipeline"),
                "{dtype}{shape:?}:\n{schedule}"
            );
            sandbox.ok(&format!("IRC_CUDA_ARENA=0 $SIM irc run {options} -o gpu"));
            assert_same_files(&sandbox);
        }
    }
}

#[test]
fn a_step_asks_for_less_than_one_pass_over_its_fields() {
    let heat = |shape: &[i64]| {
        let roll = |axis: usize, shift: i64| {
            json!({"name": format!("near{axis}{shift}"), "op": "roll", "args": ["u"],
                "shift": shift, "axis": axis})
        };
        let mut nodes = Vec::new();
        let mut sum = json!("u");
        for (axis, shift) in iproduct!(0..shape.len(), [-1, 1]) {
            let near = roll(axis, shift);
            let next = json!(format!("sum{axis}{shift}"));
            let add = json!({"name": next, "op": "add", "args": [sum, near["name"]]});
            nodes.extend([near, add]);
            sum = next;
        }
        json!([{"name": "last", "op": "repeat", "args": ["first"], "count": 24,
            "body": {"params": ["step", "u"], "nodes": nodes, "results": [sum]}}])
    };
    // On smaller grids marches are shorter, to fill the GPU, and load more planes twice.
    for (shape, most) in [(&[128, 104, 112][..], 0.55), (&[2048, 2000][..], 0.3)] {
        let sandbox = Sandbox::new();
        write_program(&sandbox, &[("first", "f64", shape)], heat(shape));
        assemble(&sandbox, "program.json");
        let all = launches(
            &sandbox,
            "",
            "irc run program.json --target cuda -i first=0",
        );
        let one_pass = 2.0 * 8.0 * shape.iter().product::<i64>() as f64;
        let passes = (total(&all, "load_bytes") + total(&all, "store_bytes")) / 24.0 / one_pass;
        println!("a step of heat on {shape:?} asks for {passes:.2} passes");
        assert!(
            passes <= most,
            "a step on {shape:?} asks for {passes} passes"
        );
    }
}
