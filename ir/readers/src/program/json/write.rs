//! Writes a program as strict JSON, one node a line.

use itertools::Itertools;

use super::attribute::{Attribute, write_list};
use crate::program::operation::body_keys;
use crate::program::{Ast, Body, Input, Node, Operation, VERSION};
use irc_ir::Mesh;

impl Ast {
    /// The text of a file that [`from_json`](Self::from_json) reads as this program.
    pub fn to_json(&self) -> String {
        let all = [
            ("version", VERSION.write()),
            ("name", self.name.write()),
            ("mesh", mesh(&self.mesh)),
            ("inputs", lines(self.inputs.iter().map(input), 1)),
            ("nodes", nodes(&self.nodes, 1)),
            ("outputs", self.outputs.write()),
        ];
        format!("{{\n  {}\n}}\n", members(all).join(",\n  "))
    }
}

/// An optional member is left out when it is `null`.
fn members(all: impl IntoIterator<Item = (&'static str, String)>) -> Vec<String> {
    all.into_iter()
        .filter(|(_, value)| value != "null")
        .map(|(key, value)| format!("\"{key}\": {value}"))
        .collect()
}

fn object(all: impl IntoIterator<Item = (&'static str, String)>) -> String {
    format!("{{{}}}", members(all).join(", "))
}

/// A list with one item a line, which closes at `depth`.
fn lines(items: impl Iterator<Item = String>, depth: usize) -> String {
    let indent = "  ".repeat(depth);
    let items = items.map(|item| format!("\n{indent}  {item}")).join(",");
    if items.is_empty() {
        "[]".to_owned()
    } else {
        format!("[{items}\n{indent}]")
    }
}

fn mesh(mesh: &Mesh) -> String {
    let (axes, shape): (Vec<_>, Vec<_>) = mesh
        .axes()
        .map(|axis| (mesh.name(axis).to_owned(), mesh.size(axis)))
        .unzip();
    object([("axes", axes.write()), ("shape", shape.write())])
}

fn input(Input { name, ty, sharding }: &Input) -> String {
    let shape = write_list(&ty.shape);
    object([
        ("name", name.write()),
        ("dtype", ty.dtype.write()),
        ("shape", shape),
        ("sharding", sharding.write()),
    ])
}

fn nodes(nodes: &[Node], depth: usize) -> String {
    lines(nodes.iter().map(|each| node(each, depth + 1)), depth)
}

fn node(node: &Node, depth: usize) -> String {
    let name = node
        .names
        .iter()
        .exactly_one()
        .map_or_else(|_| node.names.write(), Attribute::write);
    let (count, args) = node
        .args
        .split_at(matches!(node.op, Operation::Repeat {}).into());
    let all = [("name", name), ("op", format!("\"{}\"", node.op.name()))]
        .into_iter()
        .chain((!args.is_empty()).then(|| ("args", write_list(args))))
        .chain(count.iter().map(|count| ("count", count.write())))
        .chain(node.op.attributes())
        .chain(
            body_keys(node.op.name())
                .iter()
                .zip(&node.bodies)
                .map(|(&key, each)| (key, body(each, depth))),
        );
    object(all)
}

fn body(body: &Body, depth: usize) -> String {
    object([
        ("params", body.params.write()),
        ("nodes", nodes(&body.nodes, depth)),
        ("results", body.results.write()),
    ])
}
