//! Two planes of a stencil at once. They share most of the planes that they read, which halves the
//! traffic from the second-level cache. Neighbouring rows are already in the first level, so
//! jamming those gains nothing.

use irc_ir::schedule::{Access, Expr, ExprId, Kernel};
use irc_ir::{Affine, DType};
use itertools::Itertools;
use rustc_hash::FxHashMap;

use crate::codegen::specialize::{renumbered, with_exprs};

/// A kernel that does the work of `i[dim]` and `i[dim] + 1`, and where each expression of the first
/// went. No condition of `kernel` may change along `dim`.
pub(super) fn jam(kernel: &Kernel, dim: usize) -> (Kernel, Vec<Option<ExprId>>) {
    let mut exprs = Vec::new();
    let mut ids = FxHashMap::default();
    let mut intern = |expr: Expr, dtype: DType| {
        *ids.entry(expr).or_insert_with_key(|expr| {
            exprs.push((expr.clone(), dtype));
            ExprId(exprs.len() as u32 - 1)
        })
    };
    // In step with each other, so that what they share is in a register only briefly.
    let mut first = Vec::new();
    let mut second = Vec::new();
    for (expr, dtype) in &kernel.exprs {
        first.push(intern(renumbered(expr, &first), *dtype));
        let mut next = renumbered(expr, &second);
        match &mut next {
            Expr::Index(index) => advance(index, dim),
            Expr::Load(access) => advance_all(access, dim),
            _ => {}
        }
        second.push(intern(next, *dtype));
    }
    let mut next_stores = with_exprs(kernel, vec![], &second).stores;
    next_stores
        .iter_mut()
        .for_each(|store| advance_all(&mut store.access, dim));
    let mut jammed = with_exprs(kernel, exprs, &first);
    jammed.stores = jammed.stores.into_iter().interleave(next_stores).collect();
    (jammed, first.into_iter().map(Some).collect())
}

fn advance(index: &mut Affine, dim: usize) {
    if index.dim == Some(dim) {
        index.offset += index.scale;
    }
}

fn advance_all(access: &mut Access, dim: usize) {
    access.map.iter_mut().for_each(|index| advance(index, dim));
}
