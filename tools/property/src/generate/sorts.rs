//! Sorts. Every comparator is an order, so that the result is promised.

use irc_ir::{ArrayType, DType};
use itertools::{Itertools, chain};
use serde_json::json;

use super::{Generator, Rule, Var, types};

pub(super) const RULES: &[Rule] = &[sort, sort, argsort, top_k, sort_by];

/// `x` among up to two other arrays of its shape.
fn with_others(g: &mut Generator, x: &Var) -> Vec<Var> {
    let count = g.rng.usize(..3);
    let other = |_| {
        let ty = x.ty.with_dtype(g.any_dtype());
        g.value(&ty)
    };
    let mut arrays = chain([x.clone()], (0..count).map(other)).collect_vec();
    g.rng.shuffle(&mut arrays);
    arrays
}

fn sort(g: &mut Generator, x: &Var) -> Option<Var> {
    let dim = g.dim(x)?;
    let arrays = with_others(g, x);
    let keys = g.rng.usize(1..=arrays.len());
    let node = json!({"axis": dim, "keys": keys, "descending": g.chance(30)});
    let sorted = g.emit("sort", &arrays.iter().collect_vec(), node, &types(&arrays));
    Some(g.pick(&sorted))
}

pub(super) fn argsort(g: &mut Generator, x: &Var) -> Option<Var> {
    let dim = g.dim(x)?;
    let keys = with_others(g, x);
    let node = json!({"axis": dim, "descending": g.chance(30)});
    g.try_op("argsort", &keys.iter().collect_vec(), node)
}

fn top_k(g: &mut Generator, x: &Var) -> Option<Var> {
    let dim = g.dim(x)?;
    let most = if g.chance(60) { 3 } else { i64::MAX };
    let mut best = x.ty.clone();
    best.shape[dim] = g.rng.i64(0..=most.min(x.ty.shape[dim]));
    let node = json!({"axis": dim, "k": best.shape[dim]});
    let positions = best.with_dtype(DType::I64);
    let results = g.emit("top_k", &[x], node, &[best, positions]);
    Some(g.pick(&results))
}

/// By small integers, which are compared as they are or through their difference.
fn sort_by(g: &mut Generator, x: &Var) -> Option<Var> {
    let dim = g.dim(x)?;
    let arrays = [g.value(&x.ty.with_dtype(DType::I8)), x.clone()];
    let side = [DType::I8, x.ty.dtype].map(ArrayType::scalar);
    let (body, _) = g.body(g.setting, &[side.clone(), side].concat(), |g, params| {
        let mut left = g.cast(&params[0], DType::I64);
        let mut right = g.cast(&params[2], DType::I64);
        if g.chance(70) {
            left = g.map("sub", &[&left, &right]);
            right = g.index(0);
        }
        let op = g.pick(&["lt", "gt", "le", "ge"]);
        vec![g.map(op, &[&left, &right])]
    });
    let node = json!({"axis": dim, "body": body});
    g.emit("sort_by", &arrays.each_ref(), node, &types(&arrays))
        .pop()
}
