//! Heat as JAX lowers it is planned just as the same formula in the program format is.

use irc_ir::Module;
use irc_ir::schedule::Target;
use irc_passes::{Options, plan};
use irc_readers::program::Ast;

use crate::{optimized, read};

fn schedule(module: Module, target: Target) -> String {
    plan(
        &optimized(module).unwrap(),
        target,
        &Options::default(),
        &mut Vec::new(),
    )
    .unwrap()
    .to_string()
}

#[track_caller]
fn assert_planned_alike(stablehlo: &str, json: &str) {
    for target in [Target::Cpu, Target::Cuda] {
        let module = Ast::from_json("case.json", json.as_bytes())
            .unwrap()
            .desugar(None)
            .unwrap();
        let got = schedule(read(stablehlo).unwrap(), target);
        let want = schedule(module, target);
        assert!(got == want, "StableHLO:\n{got}\nJSON:\n{want}");
    }
}

#[test]
fn rolls() {
    assert_planned_alike(
        include_str!("heat/periodic.mlir"),
        include_str!("heat/periodic.json"),
    );
}

#[test]
fn an_update_of_the_interior() {
    assert_planned_alike(
        include_str!("heat/walls.mlir"),
        include_str!("heat/walls.json"),
    );
}
