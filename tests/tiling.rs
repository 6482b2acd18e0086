//! Left to its cache model, the CPU tiles each solver in `programs/solvers` in time, and the bits
//! do not change.

use std::fs;
use std::sync::Arc;

use irc::driver::Driver;
use irc_ir::Mesh;
use irc_ir::schedule::{Action, ArrayDecl, Target};
use irc_readers::program::Ast;
use irc_runtime::{Compiled, Config, DeviceArray, Runtime, Sweeps};
use itertools::izip;

use crate::support::arrays::random;
use crate::support::{check_each, files_in, root};

#[test]
fn solvers_are_tiled_in_time() {
    check_each(files_in("tests/programs/solvers"), |file| {
        let text = fs::read_to_string(file).unwrap();
        let one_device = Mesh::new([("x", 1), ("y", 1)]).unwrap();
        let compiled = compile(&text.replace("37, 45]", "2037, 1045]"), Some(&one_device));
        let config = Config {
            time_tile: Some(1),
            ..Config::new(Target::Cpu)
        };
        let (want, untiled) = run(&compiled, config);
        assert_eq!(untiled.count, 0);

        // A `while` has just one launch on the grid.
        let steps = compiled.schedule.main.steps.iter();
        let repeats = steps.filter(|step| matches!(step.action, Action::Repeat { .. }));
        let launches_a_step = repeats
            .flat_map(|step| step.blocks())
            .map(|body| body.steps.len() as u64)
            .sum::<u64>()
            .max(1);
        for threads in [1, 3] {
            let (got, sweeps) = run(&compiled, on_threads(threads, 512 << 10));
            assert!(got == want, "the bits differ on {threads} threads");
            // The solvers take 16 steps.
            assert!(
                sweeps.launches >= 14 * launches_a_step && sweeps.count <= 4,
                "{sweeps:?} on {threads} threads"
            );
        }
    });
}

/// Each colour is preceded by an exchange, which runs only the edges of the colours before it.
#[test]
fn a_halo_does_not_end_a_sweep() {
    let text = fs::read_to_string(root().join("tests/programs/solvers/red_black.json")).unwrap();
    let text = text.replace("37, 45]", "2037, 3045]");
    let on_mesh = |x, y, config| {
        let mesh = Mesh::new([("x", x), ("y", y)]).unwrap();
        run(&compile(&text, Some(&mesh)), config)
    };
    let (want, _) = on_mesh(1, 1, on_threads(1, 512 << 10));
    for (x, y) in [(3, 1), (2, 2)] {
        let (got, sweeps) = on_mesh(x, y, on_threads(2, 512 << 10));
        assert!(got == want, "the bits differ on {x} by {y} devices");
        // Of 16 steps of four colours on each device.
        let devices = (x * y) as u64;
        assert!(
            sweeps.launches >= 56 * devices && sweeps.count <= 8 * devices,
            "{sweeps:?} on {x} by {y} devices"
        );
    }
}

/// The rows of an energy are folded within the tiles, and the rest of it after them.
#[test]
fn a_sum_in_each_step_does_not_end_a_sweep() {
    let text = fs::read_to_string(root().join("tests/programs/energy_at_each_step.json")).unwrap();
    let one_device = Mesh::new([("x", 1), ("y", 1)]).unwrap();
    let of_new_field = text.replace(r#"["v", "v"]"#, r#"["next", "next"]"#);
    // Its planes are folded two at a time, but for one at the end of a tile.
    let solid = of_new_field
        .replace("37, 45]", "91, 90, 133]")
        .replace("[16, 1]", "[16, 1, 1]")
        .replace(r#""step", 0]"#, r#""step", 0, 0]"#);
    for text in [text, of_new_field, solid] {
        let compiled = compile(&text.replace("37, 45]", "2037, 545]"), Some(&one_device));
        let config = Config {
            time_tile: Some(1),
            ..Config::new(Target::Cpu)
        };
        let (want, _) = run(&compiled, config);
        for threads in [1, 3] {
            let (got, sweeps) = run(&compiled, on_threads(threads, 512 << 10));
            assert!(got == want, "the bits differ on {threads} threads");
            assert!(
                sweeps.launches >= 14 && sweeps.count <= 2,
                "{sweeps:?} on {threads} threads"
            );
        }
    }
}

/// A layer is small beside the grid, but is overwritten as a field is. The counter of the `while` is
/// kept out of a strand, which would end each sweep.
#[test]
fn neither_an_absorbing_layer_nor_a_counter_ends_a_sweep() {
    let text = r#"{"version": 1, "outputs": ["end", "memory", "total"],
        "inputs": [{"name": "u", "dtype": "f64", "shape": [2000, 500]},
                   {"name": "m", "dtype": "f64", "shape": [200, 500]}],
        "nodes": [
          {"name": "first", "op": "constant", "dtype": "f64", "value": 0},
          {"name": ["end", "memory", "total", "time"], "op": "while",
           "args": ["u", "m", "first", "first"],
           "cond": {"params": ["a", "b", "c", "t"], "results": ["goes_on"], "nodes": [
             {"name": "goes_on", "op": "lt", "args": ["t", 16]}]},
           "body": {"params": ["v", "psi", "so_far", "now"],
                    "results": ["next", "kept", "more", "later"], "nodes": [
             {"name": "edge", "op": "slice", "args": ["v"], "start": [0], "stop": [200]},
             {"name": "kept", "op": "max", "args": ["psi", "edge"]},
             {"name": "damping", "op": "pad", "args": ["kept"], "widths": [[0, 1800], [0, 0]]},
             {"name": "north", "op": "roll", "args": ["v"], "shift": 1, "axis": 0},
             {"name": "next", "op": "sub", "args": ["north", "damping"]},
             {"name": "energy", "op": "sum", "args": ["v"]},
             {"name": "more", "op": "add", "args": ["so_far", "energy"]},
             {"name": "later", "op": "add", "args": ["now", 1]}]}}]}"#;
    let compiled = compile(text, None);
    let config = Config {
        time_tile: Some(1),
        ..Config::new(Target::Cpu)
    };
    let (want, _) = run(&compiled, config);
    let (got, sweeps) = run(&compiled, on_threads(1, 512 << 10));
    assert!(got == want, "the bits differ");
    assert!(sweeps.launches >= 28 && sweeps.count <= 3, "{sweeps:?}");
}

/// With a tiny cache, threads also share out the array of a scatter that has one part.
#[test]
fn scatters_have_the_same_bits_on_any_threads() {
    let text = fs::read_to_string(root().join("tests/programs/deposits.json")).unwrap();
    let one_device = Mesh::new([("x", 1)]).unwrap();
    for text in [text.replace("33001", "150"), text] {
        let compiled = compile(&text, Some(&one_device));
        let (want, _) = run(&compiled, on_threads(1, 512 << 10));
        for (threads, cache_bytes) in [(2, 512 << 10), (3, 64), (7, 64)] {
            let (got, _) = run(&compiled, on_threads(threads, cache_bytes));
            assert!(got == want, "the bits differ on {threads} threads");
        }
    }
}

/// Sweeps are remembered, and each call here has the same launches on the same boxes.
#[test]
fn a_sweep_is_planned_again_when_a_run_time_index_changes() {
    let compiled = compile(
        r#"{"version": 1,
            "inputs": [{"name": "u", "dtype": "f64", "shape": [520, 300]},
                       {"name": "start", "dtype": "i64", "shape": []}],
            "nodes": [
              {"name": "inner", "op": "slice", "args": ["u"], "start": [10, 0], "stop": [510, 300]},
              {"name": ["end", "last", "same"], "op": "repeat", "args": ["u", "inner", "start"], "count": 8, "body": {
                "params": ["step", "v", "earlier", "k"],
                "nodes": [
                  {"name": "window", "op": "dynamic_slice", "args": ["v", "k", 0], "sizes": [500, 300]},
                  {"name": "padded", "op": "pad", "args": ["earlier"], "widths": [[10, 10], [0, 0]]},
                  {"name": "next", "op": "add", "args": ["padded", "v"]}],
                "results": ["next", "window", "k"]}}],
            "outputs": ["end"]}"#,
        None,
    );
    let [want, got] = [1, 8].map(|steps| {
        let config = Config {
            time_tile: Some(steps),
            ..on_threads(3, 64 << 10)
        };
        let runtime = Runtime::new(compiled.schedule.mesh.clone(), config).unwrap();
        let loaded = runtime.load(compiled.clone()).unwrap();
        let field = random(&loaded.inputs()[0].ty, 0);
        let results = [10i64, 20, 0, 10].map(|start| {
            let values = [field.bytes(), &start.to_le_bytes()];
            let args = izip!(loaded.inputs(), values).map(|(decl, it)| upload(&runtime, decl, it));
            download(&loaded.call(args).unwrap()[0])
        });
        assert_eq!(runtime.sweeps().count, if steps > 1 { 4 } else { 0 });
        results
    });
    assert!(got == want, "the bits differ");
}

fn on_threads(threads: usize, cache_bytes: usize) -> Config {
    Config {
        threads: Some(threads),
        cache_bytes: Some(cache_bytes),
        ..Config::new(Target::Cpu)
    }
}

fn compile(text: &str, mesh: Option<&Mesh>) -> Arc<Compiled> {
    let program = Ast::from_json("program.json", text.as_bytes()).unwrap();
    let module = program.desugar(mesh).unwrap();
    let compiled = Driver::default().compile(&module, Target::Cpu, None, &mut Vec::new());
    Arc::new(compiled.unwrap())
}

fn run(compiled: &Arc<Compiled>, config: Config) -> (Vec<Vec<u8>>, Sweeps) {
    let runtime = Runtime::new(compiled.schedule.mesh.clone(), config).unwrap();
    (run_on(&runtime, compiled), runtime.sweeps())
}

fn run_on(runtime: &Runtime, compiled: &Arc<Compiled>) -> Vec<Vec<u8>> {
    let loaded = runtime.load(compiled.clone()).unwrap();
    let args = izip!(loaded.inputs(), 0..)
        .map(|(decl, seed)| upload(runtime, decl, random(&decl.ty, seed).bytes()));
    loaded.call(args).unwrap().iter().map(download).collect()
}

fn upload(runtime: &Runtime, decl: &Arc<ArrayDecl>, bytes: &[u8]) -> DeviceArray {
    let mut array = runtime.allocate(decl.clone()).unwrap();
    array.write_region(&decl.ty.bounds(), bytes).unwrap();
    array
}

fn download(array: &DeviceArray) -> Vec<u8> {
    let ty = array.ty();
    let mut bytes = vec![0; ty.bytes() as usize];
    array.read_region(&ty.bounds(), &mut bytes).unwrap();
    bytes
}

/// Beside a large launch that is held back, each step's field counts as small, and is kept from the
/// pool for a while.
#[test]
fn dead_fields_do_not_pile_up_behind_a_larger_launch() {
    let text = r#"{"version": 1, "outputs": ["raised", "end"],
        "inputs": [{"name": "large", "dtype": "f64", "shape": [768, 768]},
                   {"name": "u", "dtype": "f64", "shape": [192, 192]}],
        "nodes": [
          {"name": "raised", "op": "add", "args": ["large", 1]},
          {"name": "end", "op": "repeat", "args": ["u"], "count": 100, "body": {
            "params": ["step", "v"],
            "nodes": [{"name": "next", "op": "roll", "args": ["v"], "shift": 1, "axis": 0}],
            "results": ["next"]}}]}"#;
    let compiled = compile(text, None);
    assert!(compiled.schedule.strands.is_empty());
    let config = on_threads(1, 2 << 20);
    let runtime = Runtime::new(compiled.schedule.mesh.clone(), config).unwrap();
    run_on(&runtime, &compiled);
    // All that the run allocated is now idle: the large array, a quarter as much again, and a few
    // fields.
    let large = 768 * 768 * 8;
    let idle = runtime.idle_bytes();
    assert!(
        (large..2 * large).contains(&idle),
        "{idle} bytes were allocated"
    );
}
