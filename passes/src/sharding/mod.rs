//! The `propagate-sharding` pass: gives every value a sharding, in bodies too.
//!
//! Shardings that values already have, and those of `shard` ops, are fixed. From them, mesh axes
//! spread along the [links](rules) between values, forwards and backwards, until nothing changes.
//! Where two compete for a value, the one whose link would carry more bytes gets there first, so
//! the data that moves is the lesser. What none reaches is replicated. A shortfall here costs time
//! and memory, never a wrong answer: the back end fetches what it lacks.

mod coarse;
mod gathers;
mod network;
mod rules;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use irc_ir::{Graph, Module, Node, Result, Sharding, Value};
use itertools::Itertools;

pub(crate) use self::gathers::{LARGE_BYTES, gather_warning, is_gather_warning, is_owner_masked};
use self::network::{Network, Slot};
use crate::Context;
use crate::rewrite::{Rewriter, Site, rewrite};

pub(crate) fn propagate_sharding(module: &Module, context: &mut Context) -> Result<Module> {
    let mut network = solve(module);
    coarse::replicate_coarse_levels(&mut network, &module.mesh);
    let warnings = network
        .edges
        .iter()
        .filter_map(|edge| gathers::along_edge(&network, edge, &module.mesh));
    context.warnings.extend(warnings.dedup());
    Ok(assign(module.clone(), &network))
}

/// For passes that follow this one: replaces each node for which `choose` has a plan with what
/// `build` makes of its operands, and gives shardings to the new values.
pub(crate) fn expand<Plan>(
    module: &Module,
    choose: impl Fn(&Graph, &Node) -> Option<Plan>,
    build: impl Fn(&Rewriter, &[Value], Plan) -> Result<Vec<Value>>,
) -> Result<Module> {
    if !module
        .graph
        .contains(&|graph, node| choose(graph, node).is_some())
    {
        return Ok(module.clone());
    }
    let rule = |rw: &Rewriter, site: Site| {
        let plan = choose(site.graph, site.node);
        plan.map(|plan| build(rw, site.args, plan)).transpose()
    };
    rewrite(module, &[&rule]).map(complete)
}

/// Gives shardings to the values that a later pass has added.
pub(crate) fn complete(module: Module) -> Module {
    let network = solve(&module);
    assign(module, &network)
}

/// A try at spreading axes along an edge. The greatest goes first; among equals, forwards and in
/// program order, so that an op follows its first operand.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Offer {
    weight: u32,
    forwards: bool,
    edge: Reverse<usize>,
}

fn solve(module: &Module) -> Network {
    let mut network = Network::new(module);
    let mut departures = vec![Vec::new(); network.slot_count()];
    for (k, edge) in network.edges.iter().enumerate() {
        departures[edge.from.index()].push((k, true));
        departures[edge.to.index()].push((k, false));
    }
    let leave = |network: &Network, slot: Slot, queue: &mut BinaryHeap<Offer>| {
        let offer = |&(k, forwards): &(usize, bool)| Offer {
            weight: network.edges[k].weight,
            forwards,
            edge: Reverse(k),
        };
        queue.extend(departures[slot.index()].iter().map(offer));
    };
    let mut queue = BinaryHeap::new();
    network
        .fixed_slots()
        .for_each(|slot| leave(&network, slot, &mut queue));
    while let Some(Offer {
        forwards,
        edge: Reverse(k),
        ..
    }) = queue.pop()
    {
        if let Some(changed) = network.spread(&module.mesh, k, forwards) {
            leave(&network, changed, &mut queue);
        }
    }
    network
}

fn assign(mut module: Module, network: &Network) -> Module {
    fn fill<'a>(graph: &mut Graph, shardings: &mut impl Iterator<Item = &'a Sharding>) {
        for id in graph.nodes().map(|(id, _)| id).collect_vec() {
            graph
                .values(id)
                .for_each(|value| graph.set_sharding(value, shardings.next().cloned()));
            graph
                .bodies_mut(id)
                .into_iter()
                .for_each(|body| fill(body, shardings));
        }
    }
    fill(&mut module.graph, &mut network.shardings());
    module
}
