//! Ops that move elements, to places known at compile time or only at run time.

use irc_ir::{ArrayType, Shape};
use itertools::{Itertools, chain, izip};
use serde_json::json;

use super::{Generator, Rule, Var};

pub(super) const RULES: &[Rule] = &[
    reshape,
    transpose,
    reverse,
    broadcast,
    slice,
    update_slice,
    concat,
    pad,
    roll,
    neighbours,
    take,
    scatter_add,
    gather,
    scatter,
    dynamic_slice,
    dynamic_update_slice,
    shard,
    halo_exchange,
];

pub(super) const PAD_MODES: &[&str] = &[
    "constant",
    "edge",
    "wrap",
    "reflect",
    "symmetric",
    "linear_ramp",
];

fn reshape(g: &mut Generator, x: &Var) -> Option<Var> {
    let kept = g.rng.usize(..=x.ty.ndim().saturating_sub(1));
    let mut shape = x.ty.shape[..kept].to_vec();
    let mut rest = x.ty.shape[kept..].iter().product::<i64>();
    for _ in 0..g.rng.usize(..3) {
        let factor = g.pick(&(1..=rest.max(1)).filter(|n| rest % n == 0).collect_vec());
        shape.push(factor);
        rest /= factor;
    }
    shape.push(rest);
    if g.chance(20) {
        g.rng.shuffle(&mut shape);
    }
    g.try_op("reshape", &[x], json!({"shape": shape}))
}

fn transpose(g: &mut Generator, x: &Var) -> Option<Var> {
    let mut axes = (0..x.ty.ndim()).collect_vec();
    g.rng.shuffle(&mut axes);
    g.try_op("transpose", &[x], json!({"axes": axes}))
}

fn reverse(g: &mut Generator, x: &Var) -> Option<Var> {
    let axes = (0..x.ty.ndim()).filter(|_| g.chance(60)).collect_vec();
    g.try_op("reverse", &[x], json!({"axes": axes}))
}

fn broadcast(g: &mut Generator, x: &Var) -> Option<Var> {
    let given = chain(g.chance(60).then_some(&1), &x.ty.shape);
    let shape = given
        .map(|&n| if n == 1 { g.extent() } else { n })
        .collect_vec();
    g.try_op("broadcast", &[x], json!({"shape": shape}))
}

/// For each dimension the start, length and step of a window that fits.
fn strided_window(g: &mut Generator, shape: &[i64]) -> (Vec<i64>, Vec<i64>, Vec<i64>) {
    let one = |&n: &i64| {
        let start = if g.chance(50) || n == 0 {
            0
        } else {
            g.rng.i64(0..n)
        };
        let span = if g.chance(50) || n == 0 {
            n - start
        } else {
            g.rng.i64(1..=n - start)
        };
        let step = g.pick(&[1, 1, 1, 1, 1, 1, 2, 3]);
        let steps = (span + step - 1) / step;
        let length = if g.chance(1) { 0 } else { steps };
        (start, length, step)
    };
    shape.iter().map(one).multiunzip()
}

fn slice(g: &mut Generator, x: &Var) -> Option<Var> {
    let (start, lengths, step) = strided_window(g, &x.ty.shape);
    let stop = izip!(&start, lengths, &step, &x.ty.shape)
        .map(|(start, len, step, &n)| n.min(start + len * step))
        .collect_vec();
    let attributes = json!({"start": start, "stop": stop, "step": step});
    g.try_op("slice", &[x], attributes)
}

/// A value of this shape to write into `x`, often a part of `x` itself.
fn update_for(g: &mut Generator, x: &Var, shape: &[i64]) -> Var {
    if g.chance(50) {
        return g.value(&x.ty.with_shape(shape));
    }
    let start = izip!(&x.ty.shape, shape)
        .map(|(n, len)| g.rng.i64(0..=n - len))
        .collect_vec();
    let part = g.window(x, &start, shape);
    let other = g.operand(&part.ty);
    g.try_op("add", &[&part, &other], json!({})).unwrap_or(part)
}

fn update_slice(g: &mut Generator, x: &Var) -> Option<Var> {
    let (start, shape, step) = strided_window(g, &x.ty.shape);
    let update = update_for(g, x, &shape);
    let attributes = json!({"start": start, "step": step});
    g.try_op("update_slice", &[x, &update], attributes)
}

fn concat(g: &mut Generator, x: &Var) -> Option<Var> {
    let dim = g.dim(x)?;
    let mut parts = vec![x.clone()];
    for _ in 0..g.rng.usize(1..3) {
        let mut shape = x.ty.shape.clone();
        shape[dim] = g.rng.i64(0..=shape[dim]);
        parts.push(update_for(g, x, &shape));
    }
    g.rng.shuffle(&mut parts);
    g.try_op("concat", &parts.iter().collect_vec(), json!({"axis": dim}))
}

fn pad(g: &mut Generator, x: &Var) -> Option<Var> {
    let mut width = || g.pick(&[0, 0, 0, 1, 1, 1, 2, 3, 11]);
    let widths = (0..x.ty.ndim()).map(|_| [width(), width()]).collect_vec();
    let mode = g.pick(PAD_MODES);
    let value = matches!(mode, "constant" | "linear_ramp").then(|| g.literal(x.ty.dtype));
    let attributes = json!({"widths": widths, "mode": mode, "value": value});
    g.try_op("pad", &[x], attributes)
}

fn roll(g: &mut Generator, x: &Var) -> Option<Var> {
    let dim = g.dim(x)?;
    let far = g.rng.i64(-40..40);
    let shift = g.pick(&[1, -1, 2, -3, far]);
    g.try_op("roll", &[x], json!({"shift": shift, "axis": dim}))
}

/// One value read at two places.
fn neighbours(g: &mut Generator, x: &Var) -> Option<Var> {
    let moved = g.pick(&[roll as Rule, roll, reverse, transpose])(g, x)?;
    g.try_op("sub", &[x, &moved], json!({}))
}

fn indices_into(g: &mut Generator, x: &Var, dim: usize) -> Var {
    let ndim = g.pick(&[0, 1, 1, 1, 2]);
    let shape = if g.chance(25) {
        x.ty.shape[dim..=dim].into()
    } else {
        g.shape(ndim, 40)
    };
    g.indices(&shape, x.ty.shape[dim])
}

fn take(g: &mut Generator, x: &Var) -> Option<Var> {
    let dim = g.dim(x)?;
    let indices = indices_into(g, x, dim);
    g.try_op("take", &[x, &indices], json!({"axis": dim}))
}

fn scatter_add(g: &mut Generator, x: &Var) -> Option<Var> {
    let dim = g.dim(x)?;
    let indices = indices_into(g, x, dim);
    let mut ty = x.ty.clone();
    ty.shape.remove(dim);
    ty.shape.insert_from_slice(dim, &indices.ty.shape);
    let updates = (ty.len() <= g.largest).then(|| g.value(&ty))?;
    let attributes = json!({"axis": dim});
    g.try_op("scatter_add", &[x, &indices, &updates], attributes)
}

/// An array of indices for each of some leading dimensions of `x`.
fn points_in(g: &mut Generator, x: &Var) -> Option<Vec<Var>> {
    let last = g.dim(x)?;
    let ndim = g.rng.usize(..3);
    let shape = g.shape(ndim, 40);
    let along = |&extent: &i64| g.indices(&shape, extent);
    Some(x.ty.shape[..=last].iter().map(along).collect())
}

fn gather(g: &mut Generator, x: &Var) -> Option<Var> {
    let indices = points_in(g, x)?;
    g.try_op("gather", &chain([x], &indices).collect_vec(), json!({}))
}

fn scatter(g: &mut Generator, x: &Var) -> Option<Var> {
    let indices = points_in(g, x)?;
    let shape = [&indices[0].ty.shape[..], &x.ty.shape[indices.len()..]].concat();
    let ty = x.ty.with_shape(&shape);
    let updates = (ty.len() <= g.largest).then(|| g.value(&ty))?;
    // The others have no derivatives.
    let combiners: &[_] = match x.ty.dtype.is_inexact() {
        true => &["set", "add"],
        false => &["set", "add", "mul", "min", "max"],
    };
    let attributes = json!({"combine": g.pick(combiners)});
    g.try_op(
        "scatter",
        &chain([x, &updates], &indices).collect_vec(),
        attributes,
    )
}

fn moving_window(g: &mut Generator, ty: &ArrayType) -> (Shape, Vec<Var>) {
    let one = |&n: &i64| {
        let any = g.rng.i64(n.min(1)..=n);
        (g.pick(&[n, n.min(1), any]), g.indices(&[], n))
    };
    ty.shape.iter().map(one).unzip()
}

fn dynamic_slice(g: &mut Generator, x: &Var) -> Option<Var> {
    let (sizes, starts) = moving_window(g, &x.ty);
    let args = chain([x], &starts).collect_vec();
    g.try_op("dynamic_slice", &args, json!({"sizes": sizes}))
}

fn dynamic_update_slice(g: &mut Generator, x: &Var) -> Option<Var> {
    let (sizes, starts) = moving_window(g, &x.ty);
    let update = update_for(g, x, &sizes);
    let args = chain([x, &update], &starts).collect_vec();
    g.try_op("dynamic_update_slice", &args, json!({}))
}

fn shard(g: &mut Generator, x: &Var) -> Option<Var> {
    let split = g.split(&x.ty.shape, false);
    g.try_op("shard", &[x], json!({"sharding": g.spec(&split)}))
}

pub(super) fn halo_exchange(g: &mut Generator, x: &Var) -> Option<Var> {
    let split = (!g.setting.per_device).then(|| g.split(&x.ty.shape, true))?;
    let mut extents = Vec::new();
    for (n, axes) in izip!(&x.ty.shape, &split) {
        let widest = (n / g.blocks(axes) / 3).min(3);
        extents.push(if g.chance(85) {
            g.rng.i64(widest.min(1)..=widest)
        } else {
            0
        });
    }
    let periodic = extents.iter().map(|_| g.chance(55)).collect_vec();
    let attributes = json!({"sharding": g.spec(&split), "extents": extents, "periodic": periodic});
    g.try_op("halo_exchange", &[x], attributes)
}
