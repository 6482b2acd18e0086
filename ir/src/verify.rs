//! Checks a module after each pass:
//!
//! - every node's stored types are what its type rule gives;
//! - there is one name for each parameter and result;
//! - a sharding fits its array and names only axes of the mesh;
//! - the promise of the module's [`Stage`] holds.

use itertools::Itertools;

use crate::op::check_sharding;
use crate::{Graph, Mesh, Module, Node, Op, Result, ensure};

/// What the passes so far have promised. Each stage keeps the promises of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// As a reader made it: the graph holds primitives and transforms.
    Initial,
    /// No transform is left.
    Transformed,
    /// Every value has a sharding.
    Sharded,
}

/// Returns every fault that it finds.
pub fn verify(module: &Module, stage: Stage) -> Result<(), Vec<String>> {
    let mut faults = Vec::new();
    if (module.inputs.len(), module.outputs.len())
        != (module.graph.params().len(), module.graph.results().len())
    {
        faults.push("the names do not match the graph's parameters and results".to_owned());
    }
    verify_graph(&module.graph, &module.mesh, stage, &mut faults);
    if faults.is_empty() {
        Ok(())
    } else {
        Err(faults)
    }
}

fn verify_graph(graph: &Graph, mesh: &Mesh, stage: Stage, faults: &mut Vec<String>) {
    for (id, node) in graph.nodes() {
        if let Err(error) = verify_node(graph, node, mesh, stage) {
            faults.push(format!("node {} from {}: {error}", id.index(), node.loc));
        }
        node.op
            .bodies()
            .into_iter()
            .for_each(|body| verify_graph(body, mesh, stage, faults));
    }
}

fn verify_node(graph: &Graph, node: &Node, mesh: &Mesh, stage: Stage) -> Result<()> {
    let types = node.op.result_types(
        &node
            .operands
            .iter()
            .map(|&value| graph.ty(value))
            .collect_vec(),
    )?;
    ensure!(
        types == node.types,
        "its types should be {}",
        types.iter().join(", ")
    );
    ensure!(
        stage < Stage::Transformed || !matches!(node.op, Op::Transform(_)),
        "a transform is left"
    );
    for (ty, sharding) in types.iter().zip(&node.shardings) {
        ensure!(
            stage < Stage::Sharded || sharding.is_some(),
            "it has no sharding"
        );
        if let Some(sharding) = sharding {
            check_sharding(sharding, ty)?;
            ensure!(
                sharding.axes().all(|axis| mesh.axes().contains(&axis)),
                "its sharding names an unknown axis"
            );
        }
    }
    Ok(())
}
