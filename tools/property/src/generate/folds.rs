//! Reductions, scans and products.

use std::collections::BTreeMap;

use irc_ir::DType;
use itertools::{Itertools, izip};
use serde_json::json;

use super::{Generator, Rule, Var, linalg};

pub(super) const RULES: &[Rule] = &[
    reduce,
    reduce,
    reduce,
    normalise,
    normalise,
    arg_extreme,
    cumsum,
    einsum,
    einsum,
    matmul,
    correlate,
    linalg::factor,
    linalg::solve,
    super::spectral::fft,
];

const REDUCTIONS: &[&str] = &[
    "sum",
    "sum",
    "sum",
    "prod",
    "mean",
    "reduce_min",
    "reduce_max",
];

fn reduction(g: &mut Generator, x: &Var, keepdims: bool) -> Option<Var> {
    let op = g.pick(if x.ty.dtype == DType::Bool {
        &["any", "all"]
    } else {
        REDUCTIONS
    });
    let sure = g.dim(x)?;
    let axes = (0..x.ty.ndim())
        .filter(|&dim| dim == sure || g.chance(30))
        .collect_vec();
    g.try_op(op, &[x], json!({"axes": axes, "keepdims": keepdims}))
}

pub(super) fn reduce(g: &mut Generator, x: &Var) -> Option<Var> {
    let keepdims = g.chance(25);
    reduction(g, x, keepdims)
}

/// A reduction that is used beside its own operand, as in a softmax.
fn normalise(g: &mut Generator, x: &Var) -> Option<Var> {
    let folded = reduction(g, x, true)?;
    let op = g.pick(&["sub", "mul", "max", "xor"]);
    g.try_op(op, &[x, &folded], json!({}))
}

pub(super) fn arg_extreme(g: &mut Generator, x: &Var) -> Option<Var> {
    let op = g.pick(&["argmin", "argmax"]);
    let dim = g.dim(x)?;
    g.try_op(op, &[x], json!({"axis": dim}))
}

pub(super) fn cumsum(g: &mut Generator, x: &Var) -> Option<Var> {
    let dim = g.dim(x)?;
    g.try_op("cumsum", &[x], json!({"axis": dim}))
}

fn einsum(g: &mut Generator, x: &Var) -> Option<Var> {
    let mut extents = BTreeMap::new();
    let mut first = String::new();
    for (letter, &n) in izip!('a'.., &x.ty.shape) {
        let diagonal = extents
            .iter()
            .find(|&(_, &other)| other == n)
            .map(|(&letter, _)| letter);
        let letter = diagonal.filter(|_| g.chance(40)).unwrap_or(letter);
        extents.insert(letter, n);
        first.push(letter);
    }
    let mut terms = vec![first];
    let mut args = vec![x.clone()];
    for letter in ['p', 'q'].into_iter().take(g.pick(&[0, 1, 1, 1, 2])) {
        extents.insert(letter, g.extent().min(12));
        let mut term = extents
            .keys()
            .copied()
            .filter(|_| g.chance(60))
            .collect_vec();
        g.rng.shuffle(&mut term);
        let shape = term.iter().map(|letter| extents[letter]).collect_vec();
        let ty = x.ty.with_shape(&shape);
        args.push((ty.len() <= g.largest).then(|| g.value(&ty))?);
        terms.push(term.into_iter().collect());
    }
    let mut kept = terms
        .concat()
        .chars()
        .unique()
        .filter(|_| g.chance(60))
        .collect_vec();
    g.rng.shuffle(&mut kept);
    let spec = format!("{}->{}", terms.join(","), kept.iter().format(""));
    g.try_op("einsum", &args.iter().collect_vec(), json!({"spec": spec}))
}

pub(super) fn matmul(g: &mut Generator, x: &Var) -> Option<Var> {
    let &k = x.ty.shape.last()?;
    let n = g.rng.i64(1..=(150_000 / x.ty.len().max(1)).clamp(1, 40));
    let (spec, shape) = g.pick(&[
        ("...k,kn->...n", [k, n]),
        ("...k,nk->...n", [n, k]),
        ("...k,kn->n...", [k, n]),
    ]);
    let weights = (x.ty.len() * n <= 40 * g.largest).then(|| g.value(&x.ty.with_shape(&shape)))?;
    g.try_op("einsum", &[x, &weights], json!({"spec": spec}))
}

fn correlate(g: &mut Generator, x: &Var) -> Option<Var> {
    let mut ty = x.ty.clone();
    for n in &mut ty.shape {
        *n = g.rng.i64(1..4).min(*n);
    }
    let window = (ty.len() <= 18).then(|| g.value(&ty))?;
    g.try_op("correlate", &[x, &window], json!({}))
}
