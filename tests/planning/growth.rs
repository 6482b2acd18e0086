//! The work that planning hands to the code generators grows in step with the program.

use itertools::Itertools;

use super::planned;

/// The expressions of all kernels for a chain of stencils. Fused whole, each stage would compute
/// the one before it at three offsets.
fn expressions(stages: usize) -> usize {
    let stage = |k: usize| {
        let next = k + 1;
        format!(
            r#"{{"name": "a{k}", "op": "roll", "args": ["u{k}"], "shift": 1, "axis": {}}},
               {{"name": "b{k}", "op": "roll", "args": ["u{k}"], "shift": -1, "axis": {}}},
               {{"name": "c{k}", "op": "mul", "args": ["a{k}", "b{k}"]}},
               {{"name": "d{k}", "op": "add", "args": ["c{k}", "u{k}"]}},
               {{"name": "u{next}", "op": "mul", "args": ["d{k}", {next}.5]}}"#,
            k % 2,
            next % 2,
        )
    };
    let nodes = (0..stages).map(stage).join(",");
    let program = format!(
        r#"{{"version": 1, "inputs": [{{"name": "u0", "dtype": "f64", "shape": [256, 256]}}],
            "nodes": [{nodes}], "outputs": ["u{stages}"]}}"#
    );
    let schedule = planned(&program, "merge-kernels", None);
    schedule
        .kernels
        .iter()
        .map(|kernel| kernel.exprs.len())
        .sum()
}

#[test]
fn a_chain_of_stencils_gives_code_of_linear_size() {
    let [short, long] = [25, 200].map(expressions);
    assert!(short >= 25, "{short}");
    assert!(long <= 10 * short, "{short} expressions grew to {long}");
}

/// The expressions of the largest kernel for a tree of concatenations, each of at most `fan_in`
/// operands. LLVM's time grows with their square.
fn largest_kernel(pieces: usize, fan_in: usize) -> usize {
    let piece = |k| format!(r#"{{"name": "p{k}", "op": "mul", "args": ["u", {k}.5]}}"#);
    let mut nodes = (0..pieces).map(piece).collect_vec();
    let mut level = 0..pieces;
    while level.len() > 1 {
        let first = nodes.len();
        for group in &level.chunks(fan_in) {
            let args = group.map(|k| format!(r#""p{k}""#)).join(",");
            let k = nodes.len();
            nodes.push(format!(
                r#"{{"name": "p{k}", "op": "concat", "args": [{args}], "axis": 0}}"#
            ));
        }
        level = first..nodes.len();
    }
    let program = format!(
        r#"{{"version": 1, "inputs": [{{"name": "u", "dtype": "f32", "shape": [2, 64]}}],
            "nodes": [{}], "outputs": ["p{}"]}}"#,
        nodes.join(","),
        level.start
    );
    let schedule = planned(&program, "merge-kernels", None);
    let sizes = schedule.kernels.iter().map(|kernel| kernel.exprs.len());
    sizes.max().unwrap()
}

#[test]
fn a_longer_concatenation_gives_no_larger_kernel() {
    assert_eq!(largest_kernel(100, 100), largest_kernel(400, 400));
}

#[test]
fn a_tree_of_concatenations_gives_kernels_as_small_as_one_long_one() {
    let flat = largest_kernel(100, 100);
    for fan_in in [2, 16] {
        let nested = largest_kernel(1000, fan_in);
        assert!(nested <= 2 * flat, "{nested} expressions against {flat}");
    }
}

#[test]
fn a_concatenation_that_is_used_twice_counts_as_one_piece() {
    let level = |k: usize| {
        format!(
            r#"{{"name": "m{k}", "op": "mul", "args": ["h0", {k}.5]}},
               {{"name": "h{}", "op": "concat", "args": ["h{k}", "m{k}", "h{k}"], "axis": 0}}"#,
            k + 1
        )
    };
    let program = format!(
        r#"{{"version": 1, "inputs": [{{"name": "h0", "dtype": "f32", "shape": [1]}}],
            "nodes": [{}], "outputs": ["h14"]}}"#,
        (0..14).map(level).join(",")
    );
    let kernels = planned(&program, "merge-kernels", None).kernels.len();
    assert!(kernels <= 28, "{kernels}");
}
