//! Makes a failing case smaller, one edit at a time, for as long as it fails in the same stage.
//!
//! Edits are blind to types. Those that leave an invalid program are dropped before they are tried.

use std::collections::HashSet;
use std::io;

use irc_ir::Mesh;
use irc_readers::program::{Arg, Ast, Body, Input, Literal, Name, Node, Operation};
use itertools::{Itertools, chain};

use crate::case::{Case, Tuning};

/// A loop is tried with each count below this, and with half its own.
const MOST_COUNTS: i128 = 32;

/// The smallest case found in `tries` calls of `fails`.
pub fn shrink(
    mut case: Case,
    mut tries: usize,
    mut fails: impl FnMut(&Case) -> io::Result<bool>,
) -> io::Result<Case> {
    let mut tried = HashSet::from([(case.text.clone(), format!("{:?}", case.tuning))]);
    // After a success the search goes on from the same place, since the edits before it have just
    // failed.
    let mut candidates = smaller(&case);
    let mut position = 0;
    let mut progressed = false;
    while tries > 0 {
        let Some(candidate) = candidates.get(position) else {
            if !std::mem::take(&mut progressed) {
                break;
            }
            position = 0;
            continue;
        };
        if tried.insert((candidate.text.clone(), format!("{:?}", candidate.tuning)))
            && candidate.program().desugar(None).is_ok()
        {
            tries -= 1;
            if fails(candidate)? {
                case = candidate.clone();
                candidates = smaller(&case);
                progressed = true;
                continue;
            }
        }
        position += 1;
    }
    Ok(case)
}

fn smaller(case: &Case) -> Vec<Case> {
    let program = case.program();

    let programs = chain!(
        other_outputs(&program),
        with_inputs(&program),
        with_nodes(&program),
        less_split(&program)
    );
    let programs = programs.map(|program| Case {
        text: pruned(program).to_json(),
        ..case.clone()
    });
    let resets: [fn(&mut Tuning); _] = [
        |tuning| tuning.threads = Some(1),
        |tuning| tuning.as_ranks = false,
        |tuning| tuning.x86_level = None,
        |tuning| tuning.flushes = false,
        |tuning| tuning.time_tile = None,
        |tuning| tuning.cache_bytes = None,
        |tuning| tuning.checkpoint_memory = None,
    ];
    let tunings = resets.map(|reset| {
        let mut case = case.clone();
        reset(&mut case.tuning);
        case
    });
    chain(programs, tunings).collect()
}

/// The program with any one value as its only output.
fn other_outputs(program: &Ast) -> Vec<Ast> {
    let names = program.nodes.iter().flat_map(|node| &node.names);
    names
        .map(|name| Ast {
            outputs: vec![name.clone()],
            ..program.clone()
        })
        .collect()
}

/// The program with inputs in place of one node.
fn with_inputs(program: &Ast) -> Vec<Ast> {
    let replace = |k: usize| {
        let mut only_this = program.clone();
        only_this.outputs = program.nodes[k].names.clone();
        let types = only_this.desugar(None).ok()?.graph.result_types();
        let mut edited = program.clone();
        for (name, ty) in edited.nodes.remove(k).names.into_iter().zip(types) {
            let alike = program
                .inputs
                .iter()
                .find(|input| input.ty.shape == ty.shape);
            edited.inputs.push(Input {
                name,
                ty,
                sharding: alike.and_then(|input| input.sharding.clone()),
            });
        }
        Some(edited)
    };
    (0..program.nodes.len()).rev().filter_map(replace).collect()
}

fn with_nodes(program: &Ast) -> Vec<Ast> {
    let main = Body {
        params: Vec::new(),
        nodes: program.nodes.clone(),
        results: program.outputs.clone(),
    };
    simpler(&main)
        .into_iter()
        .map(|body| Ast {
            nodes: body.nodes,
            outputs: body.results,
            ..program.clone()
        })
        .collect()
}

fn less_split(program: &Ast) -> Vec<Ast> {
    let mesh = &program.mesh;
    let mut all = Vec::new();
    for (cut, size) in mesh.axes().cartesian_product([1, 2]) {
        if size < mesh.size(cut) {
            let resized = |axis| if axis == cut { size } else { mesh.size(axis) };
            let sizes = mesh.axes().map(|axis| (mesh.name(axis), resized(axis)));
            all.push_mut(program.clone()).mesh = Mesh::new(sizes).expect("it is only smaller");
        }
    }
    for (k, input) in program.inputs.iter().enumerate() {
        if input.sharding.is_some() {
            all.push_mut(program.clone()).inputs[k].sharding = None;
        }
    }
    all
}

/// The body with one edit, at any depth.
fn simpler(body: &Body) -> Vec<Body> {
    let mut all = Vec::new();
    let mut edit = |change: &dyn Fn(&mut Body)| change(all.push_mut(body.clone()));
    for (k, param) in (0..body.results.len()).cartesian_product(&body.params) {
        let result = &body.results[k];
        if body.params.iter().all(|param| param.text != result.text) {
            edit(&|body| body.results[k] = param.clone());
        }
    }
    for (k, node) in body.nodes.iter().enumerate().rev() {
        for (result, stand_in) in node.names.iter().cartesian_product(named_args(node)) {
            edit(&|body| rename(body, result, stand_in));
        }
        if let Operation::Repeat {} = node.op {
            let below = match node.args[0] {
                Arg::Literal(Literal::Int(count)) => count,
                _ => 5,
            };
            let counts = chain(1..below.min(MOST_COUNTS), [below / 2]);
            for count in counts.filter(|&count| count > 0).unique() {
                edit(&|body| body.nodes[k].args[0] = Arg::Literal(Literal::Int(count)));
            }
            for member in 0..node.names.len() {
                edit(&|body| drop_state(&mut body.nodes[k], member));
            }
        }
        if let [only] = &node.bodies[..] {
            edit(&|body| hoist_out(body, k, only));
        }
        for (j, inner) in node.bodies.iter().enumerate() {
            for inner in simpler(inner) {
                edit(&|body| body.nodes[k].bodies[j] = inner.clone());
            }
        }
    }
    all
}

fn named_args(node: &Node) -> impl Iterator<Item = &Name> + Clone {
    node.args.iter().filter_map(|arg| match arg {
        Arg::Name(name) => Some(name),
        _ => None,
    })
}

/// The generator never shadows a name, so this need not know of scopes.
fn rename(body: &mut Body, old: &Name, new: &Name) {
    let args = body.nodes.iter_mut().flat_map(|node| &mut node.args);
    let uses = args.filter_map(|arg| match arg {
        Arg::Name(name) => Some(name),
        _ => None,
    });
    for name in chain(uses, &mut body.results) {
        if name.text == old.text {
            *name = new.clone();
        }
    }
    for inner in body.nodes.iter_mut().flat_map(|node| &mut node.bodies) {
        rename(inner, old, new);
    }
}

/// Makes a member of a `repeat`'s state keep its first value.
fn drop_state(node: &mut Node, member: usize) {
    let body = &mut node.bodies[0];
    node.names.remove(member);
    body.results.remove(member);
    let param = body.params.remove(member + 1);
    if let Arg::Name(initial) = node.args.remove(member + 1) {
        rename(body, &param, &initial);
    }
}

/// Replaces node `k` with the nodes of its body, run once on its arguments.
fn hoist_out(outer: &mut Body, k: usize, inner: &Body) {
    let node = outer.nodes.remove(k);
    outer.nodes.splice(k..k, inner.nodes.iter().cloned());
    for (old, new) in node.names.iter().zip(inner.results.iter().cycle()) {
        rename(outer, old, new);
    }
    for (param, arg) in inner.params.iter().zip(&node.args) {
        if let Arg::Name(arg) = arg {
            rename(outer, param, arg);
        }
    }
}

/// Without the nodes and inputs that no output needs.
pub fn pruned(mut program: Ast) -> Ast {
    fn prune(nodes: &mut Vec<Node>, results: &[Name], used: &mut HashSet<String>) {
        used.extend(results.iter().map(|name| name.text.clone()));
        for k in (0..nodes.len()).rev() {
            if nodes[k].names.iter().any(|name| used.contains(&name.text)) {
                used.extend(named_args(&nodes[k]).map(|name| name.text.clone()));
                for body in &mut nodes[k].bodies {
                    prune(&mut body.nodes, &body.results, used);
                }
            } else {
                nodes.remove(k);
            }
        }
    }
    let mut used = HashSet::new();
    prune(&mut program.nodes, &program.outputs, &mut used);
    let is_used = |input: &Input| used.contains(&input.name.text);
    program.inputs.retain(is_used);
    program
}
