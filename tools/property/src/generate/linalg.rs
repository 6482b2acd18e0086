//! Factorisations and solves.

use irc_ir::{DType, Shape};
use serde_json::json;

use super::{Generator, Var};

/// The most rows and columns of a square matrix.
const SIDE: i64 = 6;

pub(super) fn factor(g: &mut Generator, x: &Var) -> Option<Var> {
    let rows = x.ty.ndim().checked_sub(2)?;
    suits(g, x).then_some(())?;
    // A spectrum may be too close to a crossing for differences to follow its vectors.
    let op = match g.setting.differentiated {
        true => g.pick(&["cholesky", "lu", "qr"]),
        false => g.pick(&["cholesky", "lu", "qr", "eigh", "svd"]),
    };
    let mut a = x.clone();
    if ["cholesky", "eigh"].contains(&op) || g.setting.differentiated {
        let mut shape = x.ty.shape.clone();
        let side = shape[rows].min(shape[rows + 1]).min(SIDE);
        shape[rows..].fill(side);
        a = g.window(x, &vec![0; shape.len()], &shape);
        a = dominant(g, &a);
    }
    let (batch, &[m, n]) = a.ty.shape.split_last_chunk()?;
    let k = m.min(n);
    let ty = |own: &[i64]| a.ty.with_shape(&[batch, own].concat());
    let values = ty(&[k]).with_dtype(a.ty.dtype.real());
    let types = match op {
        "cholesky" => vec![ty(&[n, n])],
        "lu" => vec![ty(&[m, n]), ty(&[m]).with_dtype(DType::I32)],
        "qr" => vec![ty(&[m, k]), ty(&[k, n])],
        "eigh" => vec![values, ty(&[n, n])],
        _ => vec![ty(&[m, k]), values, ty(&[k, n])],
    };
    let results = g.emit(op, &[&a], json!({}), &types);
    Some(g.pick(&results))
}

/// Takes `x` for the right-hand side.
pub(super) fn solve(g: &mut Generator, x: &Var) -> Option<Var> {
    let rows = x.ty.ndim().checked_sub(g.rng.usize(1..=2))?;
    suits(g, x).then_some(())?;
    let mut shape: Shape = x.ty.shape[..=rows].into();
    if shape[rows] > SIDE || g.chance(30) {
        let ty = x.ty.with_shape(&shape);
        let [below, middle, above] = [(); 3].map(|()| {
            let diagonal = g.value(&ty);
            clamped(g, &diagonal)
        });
        let three = g.constant(ty.dtype, &[], 3);
        let middle = g.map("add", &[&middle, &three]);
        return g.try_op(
            "tridiagonal_solve",
            &[&below, &middle, &above, x],
            json!({}),
        );
    }
    shape.push(shape[rows]);
    let ty = x.ty.with_shape(&shape);
    let a = (ty.len() <= g.largest && ty.ndim() <= 5).then(|| g.value(&ty))?;
    let a = dominant(g, &a);
    if g.chance(50) {
        return g.try_op("solve", &[&a, x], json!({}));
    }
    let triangle = json!({"lower": g.chance(50), "unit_diagonal": g.chance(30)});
    g.try_op("triangular_solve", &[&a, x], triangle)
}

/// Derivatives are checked only on well-conditioned problems, which take [`clamped`] floats.
fn suits(g: &Generator, x: &Var) -> bool {
    x.ty.dtype.is_float() || (x.ty.dtype.is_complex() && !g.setting.differentiated)
}

/// Square matrices with a heavy diagonal.
fn dominant(g: &mut Generator, a: &Var) -> Var {
    let size = &a.ty.shape[a.ty.ndim() - 2..];
    let [row, column] = [0, 1].map(|dim| g.iota(DType::I32, size, dim));
    let on_diagonal = g.map("eq", &[&row, &column]);
    let a = clamped(g, a);
    let weight = g.constant(a.ty.dtype, &[], SIDE + 1);
    let raised = g.map("add", &[&a, &weight]);
    g.map("select", &[&on_diagonal, &raised, &a])
}

/// Between -1 and 1; or now and then as it is, so that some problems fail.
fn clamped(g: &mut Generator, x: &Var) -> Var {
    if x.ty.dtype.is_complex() || (!g.setting.differentiated && g.chance(30)) {
        return x.clone();
    }
    let [low, high] = [-1, 1].map(|bound| g.constant(x.ty.dtype, &[], bound));
    let above = g.map("max", &[x, &low]);
    g.map("min", &[&above, &high])
}
