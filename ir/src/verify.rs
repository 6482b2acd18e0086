//! Checks a module after each pass:
//!
//! - every node's stored types are what its type rule gives;
//! - there is one name for each parameter and result, but for a last result that is a token;
//! - the last result of a module with effects is a token;
//! - a sharding fits its array and names only axes of the mesh;
//! - the promise of the module's [`Stage`] holds.

use itertools::Itertools;

use crate::op::check_sharding;
use crate::{ArrayType, Graph, Mesh, Module, Node, Op, Result, TOKEN, ensure};

/// What the passes so far have promised. Each stage keeps the promises of those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// As a reader made it: the graph holds primitives and transforms.
    Initial,
    /// No complex number is left.
    Real,
    /// No transform is left.
    Transformed,
    /// Every value has a sharding.
    Sharded,
}

/// Returns every fault that it finds.
pub fn verify(module: &Module, stage: Stage) -> Result<(), Vec<String>> {
    let mut faults = Vec::new();
    let graph = &module.graph;
    let unnamed = graph.results().get(module.outputs.len()..);
    let is_token = |&result| *graph.ty(result) == ArrayType::scalar(TOKEN);
    let are_results_named = match unnamed {
        Some([]) => true,
        Some([last]) => is_token(last),
        _ => false,
    };
    if module.inputs.len() != graph.params().len() || !are_results_named {
        faults.push("the names do not match the graph's parameters and results".to_owned());
    }
    if !graph.results().last().is_some_and(is_token) && graph.first_effect().is_some() {
        faults.push("it has effects, but no token among its results".to_owned());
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
        stage < Stage::Real || !types.iter().any(|ty| ty.dtype.is_complex()),
        "a complex number is left"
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::Transform;
    use crate::routine::{Callback, ClosureId, Routine};
    use crate::{Builder, DType, MeshAxis, Sharding, Value, ValueId};

    const X: MeshAxis = MeshAxis(0);

    /// What `build` makes of a matrix, with every value of the outer graph replicated.
    fn module(build: impl FnOnce(&Builder, Value) -> Result<Value>) -> Module {
        let b = Builder::new();
        let matrix = b.param(ArrayType::new(DType::F32, &[4, 4])).unwrap();
        let result = build(&b, matrix).unwrap();
        for value in b.values_after(0) {
            b.advise(value, Some(&Sharding::replicated(b.ty(value).ndim())));
        }
        Module {
            complex: Default::default(),
            mesh: Mesh::new([("x", 2)]).unwrap(),
            inputs: vec!["u".into()],
            outputs: vec!["v".into()],
            graph: b.finish(&[result]).unwrap(),
        }
    }

    fn negation() -> Module {
        module(|b, x| b.neg(x))
    }

    fn looped() -> Module {
        module(|b, x| Ok(b.repeat(b.index(3)?, &[x], |_, x| Ok(vec![b.neg(x[0])?]))?[0]))
    }

    fn result(module: &Module) -> ValueId {
        module.graph.results()[0]
    }

    #[track_caller]
    fn assert_fault(module: &Module, stage: Stage, wanted: &str) {
        let faults = verify(module, stage).unwrap_err();
        let is_found = faults.iter().any(|fault| fault.contains(wanted));
        assert!(is_found, "{faults:?} lacks {wanted:?}");
    }

    #[test]
    fn a_sound_module_passes() {
        assert_eq!(verify(&negation(), Stage::Sharded), Ok(()));
        assert_eq!(verify(&looped(), Stage::Transformed), Ok(()));
    }

    #[test]
    fn each_parameter_and_result_has_a_name() {
        let edits: [fn(&mut Module); 3] = [
            |module| module.inputs.clear(),
            |module| module.outputs.clear(),
            |module| module.outputs.push("w".into()),
        ];
        for edit in edits {
            let mut module = negation();
            edit(&mut module);
            assert_fault(&module, Stage::Initial, "the names do not match");
        }
    }

    #[test]
    fn effects_end_in_a_token() {
        let log = Routine::Callback(Callback {
            closure: ClosureId(0),
            result_types: Vec::new(),
            batch: Vec::new(),
            has_effect: true,
            linearity: None,
            complex: Default::default(),
            derivative: None,
        });
        let mut module = module(|b, x| b.call(log, &[x]).map(|_| x));
        assert_fault(&module, Stage::Initial, "no token among its results");
        module.graph = module.graph.order_effects().unwrap();
        assert_eq!(verify(&module, Stage::Initial), Ok(()));
    }

    #[test]
    fn types_are_worked_out_again() {
        let with_body = |edit: fn(&mut Graph)| {
            let mut module = looped();
            let id = result(&module).node;
            edit(module.graph.bodies_mut(id).remove(0));
            module
        };
        let stateless = with_body(|body| body.set_results(Vec::new()));
        assert_fault(&stateless, Stage::Initial, "its types should be");
        let counting = with_body(|body| body.set_results(vec![body.params()[0]]));
        assert_fault(&counting, Stage::Initial, "leaves it as i64[]");
    }

    #[test]
    fn a_sharding_fits_its_array_and_the_mesh() {
        let cases = [
            (vec![vec![X]], "1 dimensions does not fit f32[4, 4]"),
            (vec![vec![X], vec![X]], "only once"),
            (vec![vec![MeshAxis(1)], vec![]], "an unknown axis"),
        ];
        for (axes, fault) in cases {
            let mut module = negation();
            let value = result(&module);
            module.graph.set_sharding(value, Some(Sharding(axes)));
            assert_fault(&module, Stage::Initial, fault);
        }
    }

    #[test]
    fn no_transform_outlives_its_pass() {
        let module = module(|b, x| b.op(Op::Transform(Transform::StopGradient), &[x]));
        assert_eq!(verify(&module, Stage::Initial), Ok(()));
        assert_fault(&module, Stage::Transformed, "a transform is left");
    }

    #[test]
    fn a_sharded_module_has_shardings_in_its_bodies_too() {
        let mut module = negation();
        let value = result(&module);
        module.graph.set_sharding(value, None);
        assert_fault(&module, Stage::Sharded, "node 1 from ?: it has no sharding");
        assert_fault(&looped(), Stage::Sharded, "it has no sharding");
    }
}
