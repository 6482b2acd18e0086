//! The format from the outside: what programs mean, what is refused, and what the schema says.

mod errors;
mod fuzz;
mod meaning;
mod schema;

use super::Ast;
use irc_ir::{Module, Result};

/// Reads and desugars a file, and checks that writing it changes nothing.
fn load(bytes: &[u8]) -> Result<Module> {
    let program = Ast::from_json("p.json", bytes)?;
    let module = program.desugar(None)?;
    let again = Ast::from_json("again.json", program.to_json().as_bytes())
        .unwrap()
        .desugar(None)
        .unwrap();
    assert!(
        again.graph == module.graph,
        "writing changed {}",
        String::from_utf8_lossy(bytes)
    );
    assert_eq!(
        (&again.mesh, &again.inputs, &again.outputs),
        (&module.mesh, &module.inputs, &module.outputs)
    );
    Ok(module)
}

/// A program whose output `r` is one node, on line 8, with a few constants in scope. Single quotes
/// become double.
fn with_node(members: &str) -> String {
    let text = format!(
        "{{'version': 1, 'mesh': {{'axes': ['x', 'y'], 'shape': [2, 3]}}, \
'outputs': ['r'], 'nodes': [
{{'name': 'v', 'op': 'constant', 'dtype': 'f64', 'value': [1, 2, 4]}},
{{'name': 'm', 'op': 'constant', 'dtype': 'i32', 'value': [[1, 2, 3], [4, 5, 6]]}},
{{'name': 'n', 'op': 'constant', 'dtype': 'f32', 'value': [3, 'nan', '-inf', 'nan']}},
{{'name': 'h', 'op': 'constant', 'dtype': 'f16', 'value': 1, 'shape': [3000]}},
{{'name': 'k', 'op': 'sum', 'args': ['m']}}, \
{{'name': 'e', 'op': 'iota', 'dtype': 'f64', 'shape': [0]}},
{{'name': 'u', 'op': 'constant', 'dtype': 'u64', 'value': [18446744073709551615, 1]}},
{{'name': 'r', {members}}}]}}"
    );
    text.replace('\'', "\"")
}

#[test]
fn the_examples_are_valid() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap();
    let paths = folder
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|e| e == "json"));
    let modules: Vec<_> = paths
        .map(|path| load(&std::fs::read(path).unwrap()).unwrap())
        .collect();
    assert!(modules.len() >= 4);
}
