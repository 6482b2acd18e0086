//! A small sharded program whose answer is plain, for the tests that are about something else.

use irc_ir::{ArrayType, DType, HostArray, Scalar};

use super::Sandbox;
use super::arrays::{from_npy, to_npy};

pub const PROGRAM: &str = r#"{"version": 1, "mesh": {"axes": ["x", "y"], "shape": [2, 1]},
 "inputs": [{"name": "field", "dtype": "f64", "shape": [5, 7], "sharding": ["x", "y"]}],
 "nodes": [{"name": "moved", "op": "roll", "args": ["field"], "shift": 1, "axis": 0},
           {"name": "result", "op": "mul", "args": ["moved", 2]}],
 "outputs": ["result"]}"#;

/// The arguments that give the program its input and save its output.
pub const FILES: &str = "--input field=field.npy --output-dir out";

/// 0, 1, 2… in row-major order.
pub fn field(dtype: DType) -> HostArray {
    let elements = (0..35).map(|k| Scalar::from(k).cast(dtype));
    HostArray::from_elements(ArrayType::new(dtype, &[5, 7]), elements)
}

/// With `program.json` and `field.npy`.
pub fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("program.json", PROGRAM);
    sandbox.write("field.npy", to_npy(&field(DType::F64)));
    sandbox
}

/// Checks the output in `folder`, and removes it.
#[track_caller]
pub fn assert_result(sandbox: &Sandbox, folder: &str) {
    let file = sandbox.read(&format!("{folder}/result.npy"));
    let result = from_npy(field(DType::F64).ty(), &file);
    let got: Vec<_> = result.elements().map(Scalar::to_f64).collect();
    let wanted: Vec<_> = (0..35).map(|k| f64::from(2 * ((k + 28) % 35))).collect();
    assert_eq!(got, wanted);
    std::fs::remove_dir_all(sandbox.path(folder)).unwrap();
}
