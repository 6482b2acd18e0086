//! The `simplify` pass: the same values from fewer and plainer nodes.
//!
//! Every rewrite keeps the bits of every result, but for the payload of a NaN, the grouping of a
//! floating-point sum, and a square, which is rounded better than `pow` would. None looks at the
//! mesh.

mod arithmetic;
mod hoist;
mod loops;
pub(crate) mod movement;
pub(crate) mod products;

use irc_ir::{HostArray, Module, Op, Result, Scalar, Value};
use itertools::Itertools;

use crate::Context;
use crate::rewrite::{Rewriter, Signature, Site, rewrite, single};

/// The most elements that a folded constant, or any of its operands, may have.
const SMALL_CONSTANT: i64 = 256;

pub(crate) fn simplify(module: &Module, _: &mut Context) -> Result<Module> {
    // The later rules count uses, so they wait for the first to merge and drop nodes.
    rewrite(
        module,
        &[
            &simplify_node,
            &movement::flatten_overlays,
            &hoist::hoist_invariants,
        ],
    )
}

pub(crate) fn simplify_node(
    rw: &Rewriter,
    Site { node, args, .. }: Site,
) -> Result<Option<Vec<Value>>> {
    if node.types.iter().all(|ty| ty.is_empty()) {
        return node
            .types
            .iter()
            .map(|ty| constant(rw, HostArray::from_elements(ty.clone(), [])))
            .try_collect()
            .map(Some);
    }
    if let Some(signature) = Signature::of(&node.op) {
        return loops::control(rw, &node.op, signature, args).map(Some);
    }
    let ty = &node.types[0];
    let results = match &node.op {
        Op::Constant(array) => single(
            array
                .splat()
                .map(|value| rw.full(&ty.shape, value))
                .transpose()?,
        )?,
        Op::Map(op) => single(Some(arithmetic::map(rw, *op, args)?))?,
        Op::View(view) => single(Some(movement::view(
            rw,
            args[0],
            &view.shape,
            view.map.clone(),
        )?))?,
        Op::Overlay(overlay) => single(Some(movement::overlay(rw, overlay, args)?))?,
        Op::Reshape(shape) => single(Some(movement::reshape(rw, args[0], shape)?))?,
        Op::Reduce(reduce) if rw.ty(args[0]).is_empty() => Some(
            reduce
                .combiner
                .identity
                .iter()
                .map(|&identity| rw.full(&ty.shape, identity))
                .try_collect()?,
        ),
        Op::Reduce(reduce) => single(products::distribute(rw, reduce, args[0])?)?,
        Op::Scan(scan) if ty.shape[scan.dim] == 1 => Some(args.into()),
        Op::Gather(_) if rw.ty(args[0]).is_empty() => {
            single(Some(rw.full(&ty.shape, Scalar::zero(ty.dtype))?))?
        }
        Op::Scatter(_) if rw.ty(args[1]).is_empty() => single(Some(args[0]))?,
        Op::Shard(_) if ty.ndim() == 0 || rw.def(args[0]).op == node.op => single(Some(args[0]))?,
        _ => None,
    };
    let results = match results {
        Some(results) => results,
        None => rw.node(rw.rewrite_bodies(&node.op)?, args)?,
    };
    results
        .into_iter()
        .map(|value| fold(rw, value))
        .try_collect()
        .map(Some)
}

fn constant(rw: &Rewriter, array: HostArray) -> Result<Value> {
    match array.splat() {
        Some(value) => rw.full(&array.ty().shape, value),
        None => rw.op(Op::Constant(array.into()), &[]),
    }
}

/// Replaces an op on small constants with its result. Iotas, overlays and broadcasts stay, as their
/// structure is worth more than their values. So do calls of the maths library, whose bits must all
/// come from one routine. Nor is any [`Op::Call`] made while compiling.
fn fold(rw: &Rewriter, value: Value) -> Result<Value> {
    let node = rw.def(value);
    let ty = rw.ty(value);
    let foldable = match node.op {
        Op::Map(op) => arithmetic::is_foldable(op, ty.dtype),
        Op::View(_) => ty.len() <= rw.ty(node.operands[0]).len(),
        Op::Reshape(_) | Op::Reduce(_) | Op::Scan(_) | Op::Gather(_) | Op::Scatter(_) => true,
        _ => false,
    };
    if !foldable || ty.len() > SMALL_CONSTANT {
        return Ok(value);
    }
    let constants = node.operands.iter().map(|&x| small_constant(rw, x));
    let Some(args) = constants.collect::<Option<Vec<_>>>() else {
        return Ok(value);
    };
    let mut results = node.op.eval(&args.iter().collect_vec(), &node.types, &[])?;
    constant(rw, results.swap_remove(node.position(value)))
}

fn small_constant(rw: &Rewriter, value: Value) -> Option<HostArray> {
    let node = rw.def(value);
    match &node.op {
        _ if rw.ty(value).len() > SMALL_CONSTANT => None,
        Op::Constant(array) => Some(HostArray::clone(array)),
        Op::View(_) => match &rw.def(node.operands[0]).op {
            Op::Constant(array) => node.op.eval(&[array], &node.types, &[]).ok()?.pop(),
            _ => None,
        },
        _ => None,
    }
}
