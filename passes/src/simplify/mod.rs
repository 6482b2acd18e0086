//! The `simplify` pass: the same values from fewer and plainer nodes.
//!
//! Every rewrite keeps the bits of every result, but for the payload of a NaN, the grouping of a
//! floating-point sum, and a square, which is rounded better than `pow` would. None looks at the
//! mesh.

mod accumulators;
pub(crate) mod arithmetic;
mod conditional;
mod gathers;
mod hoist;
mod loops;
pub(crate) mod movement;
pub(crate) mod products;
mod reshapes;

use irc_ir::ScalarOp::Add;
use irc_ir::{ArrayType, HostArray, Module, Node, Op, Result, Scalar, Value};
use itertools::Itertools;

use crate::fuse_multiply_add::protect_shared_product;
use crate::rewrite::{Rewriter, Rule, Signature, Site, rewrite, single};
use crate::{Context, ffts};

/// The most elements that a folded constant, or any of its operands, may have.
const SMALL_CONSTANT: i64 = 256;

pub(crate) fn simplify(module: &Module, _: &mut Context) -> Result<Module> {
    // The later rules count uses, so they wait for `simplify_node` to merge and drop nodes. That
    // may make more products shared.
    let rules: [Rule; _] = [
        &protect_shared_product,
        &simplify_node,
        &merge_movements,
        &protect_shared_product,
        &hoist::hoist_invariants,
    ];
    let module = accumulators::add_in_place(rewrite(module, &rules)?)?;
    gathers::recompute_in_loops(module)
}

fn merge_movements(rw: &Rewriter, site: Site) -> Result<Option<Vec<Value>>> {
    match site.node.op {
        Op::Overlay(_) => movement::flatten_overlays(rw, site),
        Op::Reduce(_) | Op::Reshape(_) => reshapes::sink_reshapes(rw, site),
        Op::Map(_) => conditional::select_of_update(rw, site),
        _ => Ok(None),
    }
}

pub(crate) fn simplify_node(
    rw: &Rewriter,
    Site { node, args, .. }: Site,
) -> Result<Option<Vec<Value>>> {
    if node.types.iter().all(|ty| ty.is_empty()) {
        let empty = |ty: &ArrayType| constant(rw, HostArray::from_elements(ty.clone(), []));
        return node.types.iter().map(empty).try_collect().map(Some);
    }
    if let Some(signature) = Signature::of(&node.op) {
        return loops::control(rw, &node.op, signature, args).map(Some);
    }
    let results = match simpler(rw, node, args)? {
        Some(results) => results,
        None => rw.node(rw.rewrite_bodies(&node.op)?, args)?,
    };
    let folded = results.into_iter().map(|value| fold(rw, value));
    folded.try_collect().map(Some)
}

/// What a node that is not empty comes to, if there is a rule for it.
fn simpler(rw: &Rewriter, node: &Node, args: &[Value]) -> Result<Option<Vec<Value>>> {
    let ty = &node.types[0];
    let full = |&value: &Scalar| rw.full(&ty.shape, value);
    let is_empty = |k: usize| rw.ty(args[k]).is_empty();
    let value = match &node.op {
        Op::Constant(array) => return single(array.splat().as_ref().map(full).transpose()?),
        Op::Map(op) => arithmetic::map(rw, *op, args)?,
        Op::View(view) => movement::view(rw, args[0], &view.shape, view.map.clone())?,
        Op::Overlay(overlay) => movement::overlay(rw, overlay, args)?,
        Op::StridedUpdate(_)
            if rw.splat(args[0]).is_some() && rw.splat(args[0]) == rw.splat(args[1]) =>
        {
            args[0]
        }
        Op::Reshape(shape) => movement::reshape(rw, args[0], shape)?,
        Op::Reduce(reduce) if is_empty(0) => {
            let identities = reduce.combiner.identity.iter().map(full);
            return identities.try_collect().map(Some);
        }
        Op::Reduce(reduce) => return single(products::transpose_factors(rw, reduce, args[0])?),
        Op::Scan(scan) if ty.shape[scan.dim] == 1 => match scan.combiner.as_simple() {
            // As in a longer one, −0 becomes +0.
            Some(Add) => arithmetic::map(rw, Add, &[args[0], rw.zeros(ty)?])?,
            _ => return Ok(Some(args.into())),
        },
        Op::Gather(_) if is_empty(0) => rw.zeros(ty)?,
        Op::Gather(gather) => return single(gathers::from_source(rw, gather, args)?),
        Op::Scatter(_) if is_empty(1) => args[0],
        Op::Shard(_) if ty.ndim() == 0 || rw.def(args[0]).op == node.op => args[0],
        Op::Call(_) => return ffts::of_transposed(rw, &node.op, args),
        _ => return Ok(None),
    };
    single(Some(value))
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
pub(crate) fn fold(rw: &Rewriter, value: Value) -> Result<Value> {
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
