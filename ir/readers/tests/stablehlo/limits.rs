//! Short texts that stand for deep or huge programs.

use itertools::Itertools;

use crate::{optimized, read};

const SCALAR: &str = "tensor<f32>";

#[track_caller]
fn assert_past(limit: &str, text: &str) {
    let error = read(text).map(drop).expect_err("it is past a limit");
    assert_eq!(error.kind(), irc_ir::ErrorKind::Unsupported, "{error}");
    assert!(
        error
            .message()
            .contains(&format!("past the limit of {limit}")),
        "{error}"
    );
}

/// `depth` functions, each of which calls the next `calls` times; the last holds `leaf`, which
/// defines `%0`.
fn call_tree(depth: usize, calls: usize, leaf: &str) -> String {
    let function = |name: &str, ops: &str| {
        format!("func.func @{name}(%x: {SCALAR}) {{\n{ops}\nreturn %0 : {SCALAR}\n}}\n")
    };
    let level = |k: usize| {
        let ops = (0..calls)
            .map(|n| format!("%{n} = call @f{}(%x) : ({SCALAR}) -> {SCALAR}", k + 1))
            .join("\n");
        function(
            &if k == 0 {
                "main".to_owned()
            } else {
                format!("f{k}")
            },
            &ops,
        )
    };
    (0..depth).map(level).join("") + &function(&format!("f{depth}"), leaf)
}

fn nested_branches(depth: usize) -> String {
    let opening = (0..depth)
        .map(|k| format!("%{k} = \"stablehlo.if\"(%p) ({{\n"))
        .join("");
    let finish = |value: &str| format!("stablehlo.return %{value} : {SCALAR}\n");
    let close = |k: usize| {
        format!(
            "}}, {{\n{}}}) : (tensor<i1>) -> {SCALAR}\n{}",
            finish("x"),
            finish(&k.to_string())
        )
    };
    let closing = (0..depth).rev().map(close).join("");
    format!(
        "func.func @main(%p: tensor<i1>, %x: {SCALAR}, %y: {SCALAR}) {{\n{opening}{}{closing}}}",
        finish("y")
    )
}

#[test]
fn calls_are_measured_before_they_are_inlined() {
    let negate = format!("%0 = stablehlo.negate %x : {SCALAR}");
    assert!(read(&call_tree(124, 1, &negate)).is_ok());
    assert_past("128", &call_tree(5000, 1, &negate));
    assert_past("1048576 ops", &call_tree(50, 2, &negate));
    let table = format!(
        "%t = stablehlo.constant dense<\"0x{}\"> : tensor<50000xi8>\n{negate}",
        "01".repeat(50000)
    );
    assert_past("256 MiB", &call_tree(15, 2, &table));
}

#[test]
fn regions_nest_as_deep_as_in_the_program_format() {
    optimized(read(&nested_branches(32)).unwrap()).unwrap();
    assert_past("32", &nested_branches(33));
    assert_past("32", &nested_branches(20000));
}

#[test]
fn brackets_nest_to_any_depth() {
    let open = "[".repeat(200_000);
    let close = "]".repeat(200_000);
    assert!(
        read(&format!(
            "func.func @main() attributes {{deep = {open}{close}}} {{ return }}"
        ))
        .is_ok()
    );
    let constant = format!(
        "func.func @main() {{ %0 = stablehlo.constant dense<{open}1{close}> \
         : tensor<1xi8> return }}"
    );
    assert!(
        read(&constant)
            .unwrap_err()
            .message()
            .contains("expected a value of i8")
    );
}

#[test]
fn a_uniform_constant_takes_no_memory() {
    let ty = "tensor<1000000x1000000xf64>";
    let text = format!(
        "func.func @main() {{ %0 = stablehlo.constant dense<1.0> : {ty} return %0 : {ty} }}"
    );
    let memory = allocation_counter::measure(|| drop(optimized(read(&text).unwrap()).unwrap()));
    assert!(memory.bytes_total < 1 << 20, "{memory:?}");
}
