//! Rewrites every [`Transform`] into the other primitives, innermost first.
//!
//! When a transform is applied, its body holds only primitives, collectives and `stop_gradient`, so
//! each primitive needs one batching rule and one derivative, and the transforms compose in any
//! order. The pass leaves dead code behind, in the state of loops too, for `simplify` to drop.

mod autodiff;
mod batch;
mod halo_exchange;
mod shard_map;

use std::cell::RefCell;

use irc_ir::op::Transform;
use irc_ir::{Builder, Graph, Mesh, Module, Node, Op, Result, ScalarOp, Value, bail, ensure};
use itertools::Itertools;

use self::autodiff::{Budget, Mode};
use self::shard_map::ShardMap;
use crate::canonicalize::canonicalize_node;
use crate::fuse_multiply_add::{protect_escaping_product, protect_shared_product};
use crate::rewrite::apply_rules;
use crate::simplify::simplify_node;
use crate::{Context, Warning};

pub fn transform(module: &Module, context: &mut Context) -> Result<Module> {
    let budget = Budget::new(module, context.options.checkpoint_memory);
    let warnings = RefCell::new(std::mem::take(context.warnings));
    let outermost = Surroundings {
        mesh: &module.mesh,
        warnings: &warnings,
        budget,
        differentiated: false,
        per_device: false,
    };
    let graph = outermost.graph(&module.graph);
    *context.warnings = warnings.into_inner();
    Ok(module.with_graph(drop_markers(&graph?)?))
}

/// What the transforms around a graph mean for those in it.
#[derive(Clone)]
struct Surroundings<'a> {
    mesh: &'a Mesh,
    warnings: &'a RefCell<Vec<Warning>>,
    budget: Budget,
    differentiated: bool,
    per_device: bool,
}

impl Surroundings<'_> {
    fn graph(&self, graph: &Graph) -> Result<Graph> {
        Builder::rebuild(graph, |b, params| {
            b.rewrite(graph, params, |node, args| match &node.op {
                Op::Transform(transform) => self.apply(b, transform, args),
                _ => copy_with_bodies(b, node, args, |body| self.graph(body)),
            })
        })
    }

    /// The derivative rule of a routine, which knows nothing of the devices around its call.
    fn rule(&self, rule: &Graph) -> Result<Graph> {
        let inside = Self {
            per_device: false,
            ..self.under_derivative()
        };
        inside.graph(rule)
    }

    fn under_derivative(&self) -> Self {
        Self {
            differentiated: true,
            ..self.clone()
        }
    }

    /// Where each value will stand for `count`, which share the memory for checkpoints.
    fn sharing(&self, count: i64) -> Self {
        Self {
            budget: self.budget.shared(count),
            ..self.clone()
        }
    }

    fn apply(&self, b: &Builder, transform: &Transform, args: &[Value]) -> Result<Vec<Value>> {
        match transform {
            Transform::Vmap { in_axes, body } => {
                let types = b.types(args);
                let (batch, _) = Transform::lane_types(in_axes, &types.iter().collect_vec())?;
                let body = self.sharing(batch).graph(body)?;
                batch::vmap(b, &body, in_axes, batch, args, self.differentiated)
            }
            Transform::Jvp { primals, body } => {
                let body = self.under_derivative().sharing(2).graph(body)?;
                let mode = Mode {
                    apply_transforms: &|rule| self.rule(rule),
                    will_transpose: false,
                };
                autodiff::jvp(b, mode, &body, *primals, args)
            }
            Transform::Vjp { primals, body } => {
                let body = self.under_derivative().graph(body)?;
                // A stencil that is spelled with joined slices has a plain adjoint only once it is
                // plain itself. A recomputation may drop all uses of a shared product but one, and
                // must still round it as the way forwards did.
                let body = apply_rules(
                    &body,
                    &[
                        &protect_shared_product,
                        &protect_escaping_product,
                        &canonicalize_node,
                        &simplify_node,
                        &protect_shared_product,
                    ],
                )?;
                let mode = Mode {
                    apply_transforms: &|rule| self.rule(rule),
                    will_transpose: true,
                };
                autodiff::vjp(b, mode, &body, *primals, args, &self.budget, self.warnings)
            }
            Transform::ShardMap {
                sizes,
                in_specs,
                out_specs,
                is_checked,
                body,
            } => {
                ensure!(!self.per_device, "shard_map does not nest");
                let inside = Self {
                    budget: self.budget.for_blocks(),
                    per_device: true,
                    ..self.clone()
                };
                let shard_map = ShardMap {
                    mesh: self.mesh,
                    sizes,
                    in_specs,
                    out_specs,
                    is_checked: *is_checked,
                    differentiated: self.differentiated,
                };
                shard_map.apply(b, &inside.graph(body)?, args)
            }
            Transform::HaloExchange(exchange) => {
                Ok(vec![halo_exchange::halo_exchange(b, exchange, args[0])?])
            }
            Transform::Collective { .. } if !self.per_device => {
                bail!("a collective is valid only inside shard_map")
            }
            Transform::Collective { .. } | Transform::StopGradient => {
                b.node(Op::Transform(transform.clone()), args)
            }
        }
    }
}

/// Drops `stop_gradient`, now that all derivatives are taken, and the selects that chose between it
/// and its operand.
fn drop_markers(graph: &Graph) -> Result<Graph> {
    Builder::rebuild(graph, |b, params| {
        b.rewrite(graph, params, |node, args| match node.op {
            Op::Transform(Transform::StopGradient) => Ok(args.to_vec()),
            Op::Map(ScalarOp::Select) if args[1] == args[2] => Ok(vec![args[1]]),
            _ => copy_with_bodies(b, node, args, drop_markers),
        })
    })
}

fn copy_with_bodies(
    b: &Builder,
    node: &Node,
    args: &[Value],
    rewrite: impl Fn(&Graph) -> Result<Graph>,
) -> Result<Vec<Value>> {
    let mut node = node.clone();
    for body in node.op.bodies_mut() {
        *body = rewrite(body)?;
    }
    b.copy(&node, args)
}
