//! The `transform` pass, judged by the interpreter.

mod batching;
mod calls;
mod catalogue;
mod checkpoints;
mod derivatives;
mod linalg;
mod manual;

use std::sync::Arc;

use irc_ir::op::Transform;
use irc_ir::{
    ArrayType, Builder, DType, Graph, HostArray, Mesh, Module, Op, Result, Scalar, Value, interpret,
};
use irc_passes::{Options, Warning, run_named};
use itertools::{Itertools, izip};

fn floats(shape: &[i64]) -> ArrayType {
    ArrayType::new(DType::F64, shape)
}

fn array(shape: &[i64], elements: &[f64]) -> HostArray {
    HostArray::from_elements(
        floats(shape),
        elements.iter().map(|&x| Scalar::from_f64(DType::F64, x)),
    )
}

fn numbers(array: &HostArray) -> Vec<f64> {
    array.elements().map(Scalar::to_f64).collect()
}

/// Arrays of distinct numbers between 0.1 and 1.1.
fn samples(types: &[ArrayType], seed: u64) -> Vec<HostArray> {
    let mut state = seed;
    let mut next = || {
        state = state
            .wrapping_add(1)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(29);
        0.1 + (state >> 11) as f64 / (1u64 << 53) as f64
    };
    types
        .iter()
        .map(|ty| array(&ty.shape, &(0..ty.len()).map(|_| next()).collect_vec()))
        .collect()
}

fn function(
    params: &[ArrayType],
    build: impl FnOnce(&Builder, &[Value]) -> Result<Vec<Value>>,
) -> Graph {
    let b = Builder::new();
    let params = params
        .iter()
        .map(|ty| b.param(ty.clone()).unwrap())
        .collect_vec();
    let results = build(&b, &params).unwrap();
    b.finish(&results).unwrap()
}

/// A graph that is one transform of `body`.
fn transformed(
    body: &Graph,
    params: &[ArrayType],
    transform: impl FnOnce(Arc<Graph>) -> Transform,
) -> Graph {
    function(params, |b, args| {
        b.node(Op::Transform(transform(body.clone().into())), args)
    })
}

fn jvp(body: &Graph) -> Graph {
    let params = [body.param_types(), body.param_types()].concat();
    transformed(body, &params, |body| Transform::Jvp {
        primals: body.params().len(),
        body,
    })
}

fn vjp(body: &Graph) -> Graph {
    let params = [body.param_types(), body.result_types()].concat();
    transformed(body, &params, |body| Transform::Vjp {
        primals: body.params().len(),
        body,
    })
}

fn vmap(body: &Graph, lanes: i64, in_axes: &[Option<usize>]) -> Graph {
    let mut params = body.param_types();
    izip!(&mut params, in_axes)
        .for_each(|(ty, axis)| axis.iter().for_each(|&axis| ty.shape.insert(axis, lanes)));
    transformed(body, &params, |body| Transform::Vmap {
        in_axes: in_axes.to_vec(),
        body,
    })
}

const MESH: [i64; 2] = [3, 2];

fn lower_with(graph: &Graph, checkpoint_memory: Option<u64>) -> Result<(Graph, Vec<Warning>)> {
    let names = |count| vec![String::new(); count];
    let inputs = names(graph.params().len());
    let outputs = names(graph.results().len());
    let module = Module {
        complex: Default::default(),
        mesh: Mesh::new(izip!(["x", "y"], MESH))?,
        inputs,
        outputs,
        graph: graph.clone(),
    };
    let options = Options {
        checkpoint_memory,
        ..Options::default()
    };
    let mut warnings = Vec::new();
    Ok((
        run_named(module, &["transform"], &options, &mut warnings)?.graph,
        warnings,
    ))
}

fn lower(graph: &Graph) -> Graph {
    lower_with(graph, None).unwrap().0
}

fn run(graph: &Graph, args: &[HostArray]) -> Vec<Vec<f64>> {
    interpret(&lower(graph), args).iter().map(numbers).collect()
}

fn error(graph: &Graph) -> String {
    lower_with(graph, None).unwrap_err().to_string()
}

/// Every op, those in bodies too.
fn ops(graph: &Graph) -> Vec<&Op> {
    let within = graph
        .nodes()
        .flat_map(|(_, node)| node.op.bodies())
        .flat_map(ops);
    graph
        .nodes()
        .map(|(_, node)| &node.op)
        .chain(within)
        .collect()
}

#[track_caller]
fn assert_close(what: &str, got: &[Vec<f64>], want: &[Vec<f64>], tolerance: f64) {
    let close = |(got, want): (&f64, &f64)| (got - want).abs() <= tolerance * (1.0 + want.abs());
    assert!(
        got.concat().iter().zip_eq(&want.concat()).all(close),
        "{what}: {got:?} is not {want:?}"
    );
}
