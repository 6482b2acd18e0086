//! The StableHLO reader, judged by the interpreter before and after the graph passes.
//!
//! A file in `cases` holds programs between `// -----` lines. Comments say what each must do:
//!
//! | Comment | Meaning |
//! | --- | --- |
//! | `// result: i32[2] 1 2` | The next result, to the bit. |
//! | `// about: f64[] 0.1` | The same, to 13 digits. |
//! | `// error: TEXT` | It is refused at this line, with this in the message. |
//! | `// says: TEXT` | The message also holds this. |

mod entry;
mod fuzz;
mod limits;
mod schedules;

use irc_ir::{DType, ErrorKind, HostArray, Module, Result, Scalar, Stage, interpret, verify};
use irc_passes::{Options, optimize, run_named};
use irc_readers::stablehlo;
use itertools::{Itertools, zip_eq};

const VALID: &[&str] = &[
    include_str!("cases/collectives.mlir"),
    include_str!("cases/complex.mlir"),
    include_str!("cases/control.mlir"),
    include_str!("cases/elementwise.mlir"),
    include_str!("cases/ffts.mlir"),
    include_str!("cases/linalg.mlir"),
    include_str!("cases/movement.mlir"),
    include_str!("cases/random.mlir"),
    include_str!("cases/reductions.mlir"),
    include_str!("cases/scatters.mlir"),
    include_str!("cases/sorts.mlir"),
    include_str!("cases/syntax.mlir"),
];
const INVALID: [&str; 1] = [include_str!("cases/errors.mlir")];

fn cases(files: &[&'static str]) -> impl Iterator<Item = &'static str> {
    files.iter().flat_map(|file| file.split("// -----\n"))
}

fn read(text: &str) -> Result<Module> {
    stablehlo::read("case.mlir", text.as_bytes(), None)
}

fn optimized(module: Module) -> Result<Module> {
    optimize(module, &Options::default(), &mut Vec::new())
}

/// Whether `array` is what a `result` or `about` comment says.
fn agrees(array: &HostArray, keyword: &str, expected: &str) -> bool {
    let Some(words) = expected.strip_prefix(&array.ty().to_string()) else {
        return false;
    };
    zip_eq(array.elements(), words.split_whitespace()).all(|(got, word)| {
        if !got.dtype().is_float() {
            return got.to_string() == word;
        }
        let want = Scalar::from_f64(got.dtype(), word.parse().unwrap());
        let is_near = keyword == "about"
            && got.dtype() == DType::F64
            && (got.to_f64() / want.to_f64() - 1.0).abs() < 1e-13;
        got == want || is_near || (got.to_f64().is_nan() && want.to_f64().is_nan())
    })
}

#[test]
fn valid_programs_give_their_results() {
    for text in cases(VALID) {
        let module = read(text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        verify(&module, Stage::Initial).unwrap();
        let plain = run_named(
            module.clone(),
            &["split-complex", "transform"],
            &Options::default(),
            &mut Vec::new(),
        )
        .unwrap();
        for module in [plain, optimized(module).unwrap()] {
            let comments = text
                .lines()
                .filter_map(|line| line.strip_prefix("// ")?.split_once(": "));
            let expected = comments.filter(|(keyword, _)| ["result", "about"].contains(keyword));
            for (array, (keyword, expected)) in zip_eq(interpret(&module.graph, &[]), expected) {
                let got = array.elements().join(" ");
                assert!(
                    agrees(&array, keyword, expected),
                    "got {} {got}, not {expected}\n{text}",
                    array.ty()
                );
            }
        }
    }
}

#[test]
fn invalid_programs_are_refused_at_the_guilty_line() {
    for text in cases(&INVALID) {
        let kinds = [
            ("// error: ", ErrorKind::Invalid),
            ("// unsupported: ", ErrorKind::Unsupported),
        ];
        let marked = |((line, number), (mark, kind)): ((&'static str, u32), (&str, _))| {
            Some((kind, line.split_once(mark)?.1, number))
        };
        let mut marks = text.lines().zip(1..).cartesian_product(kinds);
        let (kind, cause, line) = marks.find_map(marked).unwrap();
        let error = read(text).expect_err(text);
        assert_eq!(error.kind(), kind, "{error}\n{text}");
        assert_eq!(
            error.loc().map(|loc| loc.line),
            Some(line),
            "{error}\n{text}"
        );
        for part in text
            .lines()
            .filter_map(|line| line.strip_prefix("// says: "))
            .chain([cause])
        {
            assert!(
                error.to_string().contains(part),
                "{error}\nlacks {part:?}\n{text}"
            );
        }
    }
}

#[test]
fn a_refusal_fits_a_terminal() {
    let folder = "/a/long/way/down".repeat(8);
    let op = |k| {
        let ty = "tensor<1000x1000x1000xf32>";
        format!(
            "%{k} = stablehlo.infeed %x, %x, %x : ({ty}, {ty}, {ty}) -> {ty} \
             loc(\"{folder}/model.py\":{k}:0)\n"
        )
    };
    let text = format!(
        "func.func @main() {{\n{}return }}",
        (1..50).map(op).join("")
    );
    let shown = irc_readers::render_error(&read(&text).unwrap_err(), text.as_bytes());
    assert!(shown.lines().all(|line| line.len() <= 100), "{shown}");
    assert!(shown.contains("/down/model.py:3:1)"), "{shown}");
    assert!(shown.contains("and 46 more"), "{shown}");
}

#[test]
fn bytecode_is_refused_by_name() {
    let error = stablehlo::read("step.mlirbc", b"ML\xefR\x0d\x00", None).unwrap_err();
    assert_eq!(
        error.message(),
        "step.mlirbc is MLIR bytecode, which is not supported"
    );
}

#[test]
fn a_node_has_the_line_of_the_script_that_called_its_function() {
    let module = read(
        r#"func.func @roll(%x: tensor<f32>) -> tensor<f32> {
          %0 = stablehlo.negate %x : tensor<f32> loc("neg")
          return %0 : tensor<f32>
        }
        func.func @main(%x: tensor<f32>) -> tensor<f32> {
          %0 = call @roll(%x) : (tensor<f32>) -> tensor<f32> loc(#call)
          return %0 : tensor<f32>
        }
        #inner = loc("step"("h\C3\A9at.py":7:4 to :20))
        #call = loc("jit(roll)"(callsite(#inner at "main.py":90:0)))"#,
    );
    let graph = module.unwrap().graph;
    assert_eq!(
        graph.node(graph.results()[0].node).loc.to_string(),
        "héat.py:7:5"
    );
}
