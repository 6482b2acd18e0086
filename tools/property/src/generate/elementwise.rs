//! Ops that make each element from those at its own index.

use irc_ir::DType;
use serde_json::json;

use super::{Generator, Rule, Var};

pub(super) const RULES: &[Rule] = &[
    unary,
    unary,
    binary,
    binary,
    binary,
    arithmetic,
    arithmetic,
    common_power,
    select,
    select,
    cast,
    random,
    stop_gradient,
];

const UNARY: &[&str] = &[
    "neg",
    "abs",
    "sign",
    "sqrt",
    "rsqrt",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sin",
    "cos",
    "tan",
    "tanh",
    "erf",
    "floor",
    "ceil",
    "round",
    "not",
    "is_finite",
];
const BINARY: &[&str] = &[
    "add", "sub", "mul", "div", "rem", "pow", "min", "max", "atan2", "and", "or", "xor", "shl",
    "shr",
];
const COMPARISONS: &[&str] = &["eq", "ne", "lt", "le", "gt", "ge"];

fn unary(g: &mut Generator, x: &Var) -> Option<Var> {
    if g.complex && g.chance(30) {
        return parts(g, x);
    }
    let op = g.pick(UNARY);
    let has_poles = matches!(op, "sqrt" | "rsqrt" | "log" | "log1p") && x.ty.dtype.is_float();
    let x = if has_poles && g.chance(80) {
        g.map("abs", &[x])
    } else {
        x.clone()
    };
    g.try_op(op, &[&x], json!({}))
}

/// Takes a complex number apart, or makes one.
fn parts(g: &mut Generator, x: &Var) -> Option<Var> {
    if !x.ty.dtype.is_complex() {
        return apply(g, &["complex"], x);
    }
    let op = g.pick(&["real", "imag", "conj", "conj", "angle"]);
    Some(g.map(op, &[x]))
}

fn apply(g: &mut Generator, ops: &[&str], x: &Var) -> Option<Var> {
    let op = g.pick(ops);
    let y = g.operand(&x.ty);
    let args = if g.chance(65) { [x, &y] } else { [&y, x] };
    g.try_op(op, &args, json!({}))
}

fn binary(g: &mut Generator, x: &Var) -> Option<Var> {
    apply(g, BINARY, x)
}

fn arithmetic(g: &mut Generator, x: &Var) -> Option<Var> {
    let product = apply(g, &["mul"], x)?;
    apply(g, &["add", "sub"], &product)
}

/// One that needs no library routine.
fn common_power(g: &mut Generator, x: &Var) -> Option<Var> {
    if !x.ty.dtype.is_float() || g.chance(70) {
        return None;
    }
    let exponent = g.pick(&[-2.0, -1.5, -1.0, -0.5, 0.5, 1.5, 2.5, 3.0, 4.0]);
    let exponent = g.constant(x.ty.dtype, &[], exponent);
    let base = g.map("abs", &[x]);
    g.try_op("pow", &[&base, &exponent], json!({}))
}

fn select(g: &mut Generator, x: &Var) -> Option<Var> {
    let condition = match g.rng.u8(..3) {
        0 if x.ty.ndim() > 0 => g.mask(&x.ty.shape),
        1 => g.operand(&x.ty.with_dtype(DType::Bool)),
        _ => apply(g, COMPARISONS, x)?,
    };
    let other = g.operand(&x.ty);
    let args = if g.chance(50) {
        [&condition, x, &other]
    } else {
        [&condition, &other, x]
    };
    g.try_op("select", &args, json!({}))
}

fn cast(g: &mut Generator, x: &Var) -> Option<Var> {
    let dtype = g.any_dtype();
    Some(g.cast(x, dtype))
}

fn random(g: &mut Generator, x: &Var) -> Option<Var> {
    let noise = g.noise(x, None)?;
    Some(g.map("add", &[x, &noise]))
}

fn stop_gradient(g: &mut Generator, x: &Var) -> Option<Var> {
    g.chance(30).then(|| g.map("stop_gradient", &[x]))
}

impl Generator {
    /// Random numbers of the type of `like`. They take over a hundred primitives, so only small
    /// arrays get them.
    pub(super) fn noise(&mut self, like: &Var, key: Option<&Var>) -> Option<Var> {
        let seed = self.rng.u32(..);
        let distribution = self.pick(&["uniform", "uniform", "normal"]);
        let ty = &like.ty;
        if ty.len() > 300 {
            return None;
        }
        let attributes = json!({
            "dtype": ty.dtype.name(),
            "shape": ty.shape,
            "seed": seed,
            "distribution": distribution,
        });
        self.try_op("random", key.as_slice(), attributes)
    }

    /// A condition on the indices of an array that is no scalar.
    pub(super) fn mask(&mut self, shape: &[i64]) -> Var {
        let mut all: Option<Var> = None;
        for _ in 0..self.rng.usize(1..4) {
            let dim = self.rng.usize(..shape.len());
            let dtype = self.pick(&[DType::I64, DType::I32, DType::F64, DType::U8]);
            let mut index = self.iota(dtype, shape, dim);
            if self.chance(25) {
                let op = self.pick(&["add", "sub", "rem", "mul"]);
                let by = self.rng.i64(1..4);
                let by = self.constant(dtype, &[], by);
                index = self.map(op, &[&index, &by]);
            }
            let n = shape[dim].min(200);
            let anywhere = self.rng.i64(0..=shape[dim].min(200));
            let bound = self.pick(&[0, 1, (n - 1).max(0), (n - 2).max(0), anywhere]);
            let bound = self.constant(dtype, &[], bound);
            let op = self.pick(COMPARISONS);
            let join = self.pick(&["and", "or"]);
            let test = self.map(op, &[&index, &bound]);
            all = Some(all.map_or(test.clone(), |all| self.map(join, &[&all, &test])));
        }
        all.expect("there is at least one test")
    }
}
